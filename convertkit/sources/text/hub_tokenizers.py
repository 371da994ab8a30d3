"""Tokenizers in Hugging Face's files, as Transformers 5's AutoTokenizer would load them."""

from __future__ import annotations

import codecs
import json
from pathlib import Path

from tokenizers import CompiledTokenizer, Tokenizer, normalizers, processors

from convertkit.errors import BadInput
from convertkit.sources import hub
from convertkit.sources.hub_keys import Keys
from convertkit.sources.ledger import Ground, Question
from convertkit.sources.source import Source
from convertkit.sources.text import hub_added_tokens
from convertkit.sources.text.draft import Draft
from convertkit.sources.text.hub_added_tokens import Tokens
from convertkit.sources.text.hub_classes import CLASS_NAMES, GENERIC, TokenizerClass, find_class
from convertkit.sources.text.hub_vocabularies import Part, Saved, read_saved
from convertkit.sources.text.vocabulary import read_text

# Keys of tokenizer_config.json of which only this value is implemented.
_FIXED = {
    "do_basic_tokenize": True,
    "never_split": [],
    "truncation_side": "right",
    "word_tokenizer_type": "basic",
    "subword_tokenizer_type": "wordpiece",
    "init_inputs": [],
    "sp_model_kwargs": {},
    "pad_token_type_id": 0,
}
_NO_EFFECT = (
    # About the files, and where they once lay.
    "_?name_or_path|backend|is_local|local_files_only|_commit_hash|processor_class|from_slow",
    "(full_tokenizer|tokenizer|vocab|merges|special_tokens_map)_file|use_fast|fast|verbose",
    # Lengths and padding, which apply only if a caller asks. Each text is answered as if alone.
    "model_max_length|max_len(gth)?|stride|truncation(_strategy)?",
    "padding(_side)?|pad_to_multiple_of",
    # Chats are not formatted, and the offsets of tokens are not the library's.
    "chat_template|response_(template|schema)|trim_offsets",
    # Options of earlier releases or of other classes, which this class does not read.
    "errors|legacy|remove_space|keep_accents|extra_ids|add_prefix_space|add_[be]os_token",
    "do_lower_case|strip_accents|tokenize_chinese_chars",
)
_CLEAN_UP = "clean_up_tokenization_spaces"
_CLEAN_UP_BPE = f"{_CLEAN_UP}_for_bpe_even_though_it_will_corrupt_output"
_WHICH_BYTE_PAIRS = Question(
    ["RobertaTokenizer", "GPT2Tokenizer"],
    "The class that reads vocab.json and merges.txt. The first puts <s> and </s> around a text.",
)


def is_tokenizer_json(path: Path) -> bool:
    """Whether the content is JSON. The 0.x zoo also gives plain-text merges the suffix .json."""
    if not path.is_file():
        return path.suffix == ".json"
    with path.open("rb") as file:
        return file.read(64).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")


def _parsed(text: str, path: Path) -> Tokenizer:
    try:
        return Tokenizer.from_str(text)
    except Exception as error:  # the library has no class of its own
        raise BadInput(f"{path} is not a tokenizer.json or a part of one: {error}") from None


def _class_name(config: Keys, saved: Saved) -> str:
    """The class that tokenizer_config.json names, or else config.json, or else its model_type."""
    model = Keys.of(config.path.with_name("config.json"), config.ledger)
    for keys in (config, model):
        if name := keys.setting("tokenizer_class", None, str | None):
            return str(name)
    if model_type := model.values.get("model_type"):
        card = hub.families().get(str(model_type))
        if not (card and card.huggingface):
            raise BadInput(
                f"{model.path}: the tokenizer class of a '{model_type}' model is not known. "
                "Name it with --set tokenizer_class=NAME, or give --tokenizer a tokenizer.json."
            )
        config.record(
            "tokenizer_class", card.huggingface.tokenizer_class, Ground("file", "config.json")
        )
        return card.huggingface.tokenizer_class
    if saved.document:
        return GENERIC
    if saved.kind == "BPE" and "<s>" in saved.vocab:
        return str(config.ledger.decide("tokenizer_class", _WHICH_BYTE_PAIRS))
    return "GPT2Tokenizer" if saved.kind == "BPE" else "BertTokenizer"


def _chosen_class(config: Keys, found: list[Saved]) -> tuple[TokenizerClass, Saved]:
    name, folder = _class_name(config, found[0]), config.path.parent
    advice = (
        f"If tokenizer.json alone gives the right ids, add --set tokenizer_class={GENERIC}"
        if found[0].document
        else "Give --tokenizer a tokenizer.json that has the same ids."
    )
    if (kind := find_class(name)) is None:
        raise BadInput(
            f"{folder}: the tokenizer_class {name} is not implemented. "
            f"These are: {', '.join(CLASS_NAMES)}.\n  {advice}"
        )
    for saved in found:
        if saved.kind == kind.kind or (kind.kind is None and saved.document):
            return kind, saved
    raise BadInput(
        f"{folder}: the tokenizer_class {name} cannot read {found[0].path.name}, "
        f"which holds a {found[0].kind} vocabulary.\n  {advice}"
    )


def _ends(config: Keys, saved: Saved, tokens: Tokens) -> tuple[str, str]:
    """The templates of a class with none of its own. With a tokenizer.json, they add nothing."""
    start, end = (
        [role]
        if not saved.document
        and config.setting(f"add_{role}_token", False, bool | None)
        and role in tokens.named
        else []
        for role in ("bos", "eos")
    )
    single, second = [*start, "$A", *end], [f"{word}:1" for word in (*start, "$B", *end)]
    return " ".join(single), " ".join(single + second)


def _template(text: str, tokens: Tokens, ids: CompiledTokenizer, where: Path) -> list[Part]:
    parts: list[Part] = []
    for word in text.split():
        name, _, kind = word.partition(":")
        if name.startswith("$"):
            parts.append({"seq": name[1], "type_id": int(kind or 0)})
        elif content := tokens.content(name):
            parts.append({"ids": [ids.token_to_id(content)], "type_id": int(kind or 0)})
        else:
            raise BadInput(f"{where}: this tokenizer needs a {name}_token")
    return parts


def _saved_templates(saved: Saved) -> list[list[Part]]:
    """tokenizer.json's templates for a text and a pair, or nothing if it adds no step for them."""
    if not saved.document.get("post_processor"):
        return []
    bare = {
        "version": saved.document.get("version", "1.0"),
        "post_processor": saved.document["post_processor"],
        "model": {"type": "WordLevel", "vocab": {"": 0}, "unk_token": ""},
    }
    step = json.loads(_parsed(json.dumps(bare), saved.path).to_str())["post_processor"]
    return [step["single"], step["pair"]] if step else []


def _templates(
    kind: TokenizerClass, saved: Saved, config: Keys, tokens: Tokens, ids: CompiledTokenizer
) -> list[list[Part]]:
    if kind.keeps_saved_templates and (templates := _saved_templates(saved)):
        return templates
    texts = kind.templates or _ends(config, saved, tokens)
    return [_template(text, tokens, ids, config.path) for text in texts]


def _as_the_model_sees(
    templates: list[list[Part]], kind: TokenizerClass, config: Keys, source: Source
) -> list[list[Part]]:
    """The templates, with every token type 0 unless Transformers would pass types to the model.

    It does so only if `token_type_ids` is among `model_input_names`.
    """
    usual = ["input_ids", "attention_mask"]
    if kind.passes_types:
        usual.insert(1, "token_type_ids")
    if "token_type_ids" not in config.setting("model_input_names", usual, list[str]):
        return [[part | {"type_id": 0} for part in template] for template in templates]
    rows = Keys.of(config.path.with_name("config.json"), config.ledger).values.get(
        "type_vocab_size"
    )
    has_types = any(part.get("type_id") for template in templates for part in template)
    if has_types and rows not in (None, 1) and source.settings.get("num_token_types") == 0:
        raise BadInput(
            f"{config.path}: this tokenizer gives token_type_ids, and with type_vocab_size={rows} "
            "the model reads them. Only type 0 is implemented for this family.\n"
            """  If you give it no pairs, add --set 'model_input_names=["input_ids"]'"""
        )
    return templates


def _note_text_settings(saved: Saved, config: Keys, draft: Draft) -> None:
    if config.get("split_special_tokens", False, bool):
        draft.settings["literal_specials"] = config.setting("split_special_tokens")
    # Transformers skips the clean-up for BPE, unless `_CLEAN_UP_BPE` is set too.
    applies = config.get(_CLEAN_UP_BPE, False, bool) or saved.kind != "BPE"
    if config.get(_CLEAN_UP, False, bool | None) and applies:
        draft.settings["clean_up_spaces"] = config.setting(_CLEAN_UP)


def _lower_first(tokenizer: Tokenizer, draft: Draft) -> Tokenizer:
    """Applies sentence-transformers' own do_lower_case, which comes before all other steps."""
    if draft.settings.pop("lower", False):
        own = tokenizer.normalizer
        steps = [] if own is None else [own]
        if isinstance(own, normalizers.Sequence):
            steps = [own[number] for number in range(len(own))]
        if not any(isinstance(step, normalizers.Lowercase) for step in steps):
            tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *steps])
    return tokenizer


def from_folder(folder: Path, draft: Draft, is_for_transformers: bool = True) -> Tokenizer | None:
    """The folder's tokenizer, or None if it has no vocabulary.

    One that is lent to a GluonNLP model keeps its token types, as GluonNLP's scripts pass them.
    """
    if not (found := read_saved(folder)):
        return None
    config = Keys.of(folder / "tokenizer_config.json", draft.source.ledger)
    kind, saved = _chosen_class(config, found)
    try:
        added = saved.document.get("added_tokens") or []
        side = (saved.document.get("truncation") or {}).get("direction", "Right").lower()
        tokens = hub_added_tokens.gather(config, added, kind.named, kind.extra(config))
        steps: Part = {"version": "1.0"} | kind.steps(saved, config, tokens)
        tokenizer = _parsed(json.dumps(steps), saved.path)
        tokens.add_to(tokenizer, [token["content"] for token in steps.get("added_tokens") or ()])
        ids = tokenizer.compile()
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise BadInput(f"{saved.path} is malformed: {error}") from None
    tokens.check_ids(ids, folder)
    templates = _templates(kind, saved, config, tokens, ids)
    if is_for_transformers:
        templates = _as_the_model_sees(templates, kind, config, draft.source)
    tokenizer.post_processor = processors.TemplateProcessing(*templates)
    _note_text_settings(saved, config, draft)
    if (mask := tokens.content("mask")) and (mask_id := ids.token_to_id(mask)) is not None:
        draft.settings["special"] = {"mask": mask_id}
    config.pass_over("model_input_names")
    config.values.setdefault("truncation_side", side)
    config.refuse_others(_FIXED, _NO_EFFECT)
    return _lower_first(tokenizer, draft)


def load(name: str, draft: Draft) -> Tokenizer:
    """Loads the tokenizer of a tokenizer.json, a folder or a model's id."""
    path = Path(name).expanduser()
    if is_tokenizer_json(path):
        return _lower_first(_parsed(read_text(path), path), draft)
    folder = path if path.is_dir() else hub.download(name, hub.TOKENIZER_FILES, "--tokenizer")
    is_for_transformers = draft.source.kind == "huggingface"
    if (tokenizer := from_folder(folder, draft, is_for_transformers)) is None:
        raise BadInput(f"{name} has no tokenizer.json, vocab.txt, or vocab.json with merges.txt")
    return tokenizer
