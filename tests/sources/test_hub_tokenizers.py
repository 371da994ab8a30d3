"""Hugging Face's tokenizer files, read as a bundle reads them, beside the real Transformers."""

import json
import random
import subprocess
from pathlib import Path

import pytest
import uv

import convertkit
from convertkit.runtime.format.manifest import TOKENIZER
from convertkit.runtime.generation.results import _settled
from convertkit.runtime.text.tokenizing import Text
from convertkit.sources.ledger import Ground
from convertkit.sources.source import Source
from convertkit.sources.text import hub_tokenizers
from convertkit.sources.text.draft import Draft
from tests.sources import hub_folders
from tests.sources.test_huggingface import TOKENS, write

TRANSFORMERS = "transformers==5.27.1"


def hub_draft(**block_settings):
    return Draft(Source("", "huggingface", {}, {}, settings=block_settings))


def reader(folder, **settings):
    """The text side of a bundle, without the model."""
    draft = hub_draft()
    draft.source.ledger.state(settings, Ground("user", "--set"))
    saved = hub_tokenizers.from_folder(folder, draft).to_str().encode()
    draft.source.ledger.refuse_unused()
    ids = {"name": "ids", "role": "ids", "bound": 2**20}
    manifest = {
        "text": draft.settings,
        "source": {"settings": []},
        "inputs": [ids],
        "checksums": {},
    }
    text = Text(folder, manifest)
    manifest["checksums"][TOKENIZER], text._files[TOKENIZER] = "", saved
    return text


def differences(command, jobs):
    """Where the bundle's ids, types or decoded text are not those of Transformers."""
    script = Path(__file__).with_name("transformers_ids.py")
    done = subprocess.run(
        [*command, script], input=json.dumps(jobs), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for (folder, texts), results in zip(jobs, json.loads(done.stdout), strict=True):
        ours = reader(Path(folder))
        for (text, pair), want in zip(texts, results, strict=True):
            item = ours.joined(ours.pieces(text), pair and ours.pieces(pair))
            if (got := [item.ids, item.types, ours.decode(item.ids)])[: len(want)] != want:
                yield folder, text, pair, got, want


def seeded_job(folder, seed):
    chance, families = random.Random(seed), list(hub_folders.FAMILIES)
    hub_folders.write_folder(chance, folder / str(seed), families[seed % len(families)])
    texts = [
        (hub_folders.text(chance), hub_folders.text(chance) if n % 4 == 0 else None)
        for n in range(40)
    ]
    return str(folder / str(seed)), texts


@pytest.mark.network
@pytest.mark.slow
def test_seeded_folders_and_awkward_texts_give_the_ids_of_transformers(tmp_path):
    command = [uv.find_uv_bin(), "run", "--isolated", "--no-project", "--with", TRANSFORMERS]
    jobs = [seeded_job(tmp_path, seed) for seed in range(90)]
    assert next(differences([*command, "python"], jobs), None) is None


@pytest.fixture
def bert(tmp_path):
    write(tmp_path / "config.json", {"model_type": "bert"})
    (tmp_path / "vocab.txt").write_text("\n".join([*TOKENS, "", "[unused0]"]))
    return tmp_path


def saved_as_json(folder, **config):
    """Writes the tokenizer of this config as tokenizer.json, and leaves no config."""
    write(folder / "tokenizer_config.json", config)
    hub_tokenizers.from_folder(folder, hub_draft()).save(folder / "tokenizer.json")
    (folder / "tokenizer_config.json").unlink()


def test_the_class_and_its_defaults_override_tokenizer_json(bert):
    saved_as_json(bert, do_lower_case=False)
    assert reader(bert).pieces("Cat cát") == [6, 6]
    assert reader(bert, do_lower_case=False).pieces("Cat cát") == [12, 1]
    assert reader(bert, tokenizer_class="PreTrainedTokenizerFast").pieces("Cat cát") == [12, 1]


def test_only_some_classes_pass_token_types(bert):
    def types(**settings):
        return reader(bert, **settings).joined([5], [6]).types

    saved_as_json(bert)
    assert types() == [0, 0, 0, 1, 1]
    assert types(tokenizer_class="TokenizersBackend") == [0] * 5
    assert types(tokenizer_class="TokenizersBackend", model_input_names=["token_type_ids"])[-1] == 1


def test_token_types_that_the_block_cannot_take_are_refused(bert):
    config = {"model_type": "roberta", "tokenizer_class": "BertTokenizer", "type_vocab_size": 2}
    write(bert / "config.json", config)
    with pytest.raises(convertkit.BadInput, match="type_vocab_size=2"):
        hub_tokenizers.from_folder(bert, hub_draft(num_token_types=0))


def test_listed_tokens_stay_whole_and_a_blank_line_has_an_id(bert):
    write(bert / "special_tokens_map.json", {"additional_special_tokens": ["[unused0]"]})
    write(bert / "added_tokens.json", {"<new>": 15})
    assert reader(bert).pieces("a[unused0]<NEW>") == [9, 14, 15]


@pytest.mark.parametrize(("spaced", "want"), [(True, [2]), (False, [0])])
def test_add_prefix_space(tmp_path, spaced, want):
    write(tmp_path / "vocab.json", {"a": 0, "Ġ": 1, "Ġa": 2})
    (tmp_path / "merges.txt").write_text("Ġ a\n")
    write(tmp_path / "tokenizer_config.json", {"add_prefix_space": spaced})
    assert reader(tmp_path).pieces("a") == want


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"do_basic_tokenize": False}, "do_basic_tokenize=false is not implemented"),
        ({"normalization": True}, r"(?s)normalization=true.*--set normalization=null"),
        ({"tokenizer_class": "HerbertTokenizer"}, "HerbertTokenizer is not implemented"),
        ({"tokenizer_class": "T5Tokenizer"}, r"T5Tokenizer cannot read vocab\.txt"),
        ({"do_lower_case": "maybe"}, "do_lower_case=maybe"),
        ({"cls_token": None}, "needs a cls_token"),
        ({"added_tokens_decoder": {"40": {"content": "<new>"}}}, "listed with the id 40"),
    ],
)
def test_what_would_change_the_ids_is_refused_by_name(bert, config, cause):
    write(bert / "tokenizer_config.json", config)
    with pytest.raises(convertkit.BadInput, match=cause):
        reader(bert)


def test_merges_of_pieces_that_the_vocabulary_lacks_are_refused(tmp_path):
    write(tmp_path / "vocab.json", {"a": 0})
    (tmp_path / "merges.txt").write_text("x y\n")
    with pytest.raises(convertkit.BadInput, match=r"vocab\.json is malformed"):
        reader(tmp_path)


def test_a_stream_holds_back_what_the_clean_up_may_change(tmp_path):
    pieces = ["<pad>", "</s>", "<unk>", *"▁ ▁a a ▁n n ▁' ' t ▁t s ▁s v e r ▁. .".split()]
    model = {"type": "Unigram", "vocab": [[piece, 0.0] for piece in pieces]}
    write(tmp_path / "tokenizer.json", {"model": model})
    config = {"tokenizer_class": "T5Tokenizer", "clean_up_tokenization_spaces": True}
    write(tmp_path / "tokenizer_config.json", config)
    text, chance = reader(tmp_path), random.Random(0)
    assert _settled(text, text.pieces("a . a n'")) == "a. a"
    for _ in range(2000):
        ids = chance.choices(range(3, len(pieces)), k=6)
        assert all(text.decode(ids).startswith(_settled(text, ids[:n])) for n in range(6)), ids
