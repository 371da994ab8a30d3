"""A Hugging Face model's folder, read as a checkpoint for a card."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from convertkit.errors import BadInput
from convertkit.runtime.format.schema import TextSettings
from convertkit.runtime.generation import stored
from convertkit.runtime.generation.options import GENERATION_KEYS, check_value
from convertkit.sources import hub
from convertkit.sources.cards import Card
from convertkit.sources.cards.huggingface import HuggingFace
from convertkit.sources.hub_keys import Keys
from convertkit.sources.huggingface import scores, sentence_transformers, weights
from convertkit.sources.huggingface.sentence_transformers import (
    MODULES,
    READING_CONFIG,
    WHOLE_CONFIG,
)
from convertkit.sources.huggingface.settings import translate
from convertkit.sources.huggingface.transforms import transform
from convertkit.sources.huggingface.weight_names import renamed
from convertkit.sources.ledger import Ledger
from convertkit.sources.model_settings import Settings, merged, nested
from convertkit.sources.recognition import read_settings
from convertkit.sources.source import TextSide
from convertkit.sources.tracing import Checkpoint

_ADAPTER = "adapter_config.json"
_FILES = (
    *("generation_config.json", _ADAPTER, weights.WHOLE, weights.INDEX, *hub.TOKENIZER_FILES),
    *(MODULES, READING_CONFIG, WHOLE_CONFIG, "[0-9]_*/config.json", f"[0-9]_*/{weights.WHOLE}"),
)
# Both heads call their layer `classifier`, so only the class tells what it labels.
_LABELLED = {"classify": "each text", "tag": "each token"}


def _downloaded(name: str, flag: str, revision: str | None) -> Path:
    path = hub.download(name, _FILES, flag, revision)
    if shards := weights.shards(path):
        hub.download(name, sorted(set(shards.values())), flag, path.name)
    elif not (path / weights.WHOLE).is_file():
        raise BadInput(
            f"'{name}' has no {weights.WHOLE}, and pickled weights (.bin) are not read.\n"
            "  If a pull request of the model adds that file, name it with --revision refs/pr/N.\n"
            f"  Or have Transformers load it and save_pretrained, then give {flag} that folder."
        )
    return path


@dataclass(frozen=True)
class Folder:
    path: Path
    config: dict[str, Any]
    named_file: Path | None
    commit: str | None = None  # of a download

    @classmethod
    def of(cls, name: str, flag: str, revision: str | None = None) -> Folder:
        """Opens a folder, or that of a safetensors file, or downloads a model by its id."""
        path, commit = Path(name).expanduser(), None
        file = path if path.suffix == ".safetensors" else None
        if not (file or path.is_dir()):
            path = _downloaded(name, flag, revision)
            commit = path.name
        elif revision:
            raise BadInput(f"--revision goes with a model that is downloaded, and {name} is a path")
        folder = path.parent if file else path
        return cls(folder, hub.read_json(folder / "config.json"), file, commit)

    @property
    def card(self) -> Card | None:
        return hub.families().get(str(self.config.get("model_type")))

    @property
    def _rules(self) -> HuggingFace:
        assert self.card and self.card.huggingface, "callers refuse an unknown model_type first"
        return self.card.huggingface

    @property
    def kind(self) -> str:
        """The name of Transformers' class."""
        return str(next(iter(self.config.get("architectures") or ()), "Model"))

    @property
    def head(self) -> str | None:
        """The head that the class implies, or None if the card does not know the class."""
        heads = self._rules.heads
        endings = [ending for ending in heads if self.kind.endswith(ending)]
        head = heads[max(endings, key=len)] if endings else None
        return "embed" if head in ("features", "lm") and (self.path / MODULES).is_file() else head

    def _generation(self, ledger: Ledger, head: str, vocabulary: int) -> dict[str, Any]:
        """The defaults for generation. Older models keep those in config.json."""
        own = self.path / "generation_config.json"
        values = hub.read_json(own) if own.is_file() else stored.from_model_config(self.config)
        if head == "generate":
            stated = ledger.stated(
                lambda key, value: stored.is_option(key) or (key in values and value is None)
            )
            for key, value in stated.items():
                if key in GENERATION_KEYS and value is not None:
                    check_value(key, value, vocabulary)
            values |= stated
        read = stored.from_generation_config if own.is_file() else stored.from_model_config
        return read(values)

    def _text(self, config: Keys, head: str, settings: Settings) -> TextSide:
        """How texts are read and answered, beyond what the tokenizer's files say."""
        generation = self._generation(config.ledger, head, settings["vocab_size"])
        text: TextSettings = {}
        classes = settings["num_classes"]
        if head != "generate" and self._rules.fixed.get("is_encoder_decoder"):
            start = config.setting("decoder_start_token_id", None, NonNegativeInt | None)
            if start is not None:
                text["decoder_start"] = start
        labels = scores.labels(config, classes) if head in _LABELLED else []
        whole = Keys.of(self.path / WHOLE_CONFIG, config.ledger)
        is_of_sentences = head in ("classify", "embed") and (self.path / MODULES).is_file()
        if head == "classify":
            sentence_transformers.check_cross_encoder(self.path)
            activation = scores.cross_encoder_activation(config, whole)
            is_of_sentences |= activation is not None
            if problem := scores.problem(config, activation, classes):
                text["problem"] = problem
        if is_of_sentences:
            positions = settings.get("max_length") or settings["max_src_length"]
            text |= sentence_transformers.read_text_settings(self.path, whole, head, positions)
        return TextSide(labels=tuple(labels), generation=generation, settings=text)

    def _check_fits(self, card: Card, head: str) -> None:
        where = self.path / "config.json"
        if self.card is None or self.card.architecture != card.architecture:
            kind = self.config.get("model_type")
            raise BadInput(f"{where} describes a '{kind}' model, not {card.architecture}")
        if (self.path / _ADAPTER).is_file():
            raise BadInput(
                f"{self.path} has an {_ADAPTER}, and adapters are not implemented. Merge it into "
                "the weights with PEFT's merge_and_unload, and save the model to another folder."
            )
        if head != self.head and {head, self.head} == _LABELLED.keys():
            raise BadInput(
                f"{where} describes a {self.kind}, which labels {_LABELLED[str(self.head)]}. "
                f"Its head is {self.head}, not {head}."
            )

    def checkpoint(self, card: Card, head: str, ledger: Ledger | None = None) -> Checkpoint:
        """Reads the folder for `card`, which may be a relative of the folder's own card."""
        self._check_fits(card, head)
        config = Keys(self.path / "config.json", self.config, ledger or Ledger())
        rules = self._rules
        changes = translate(self.config, rules, config.path, config.ledger)
        saved = weights.read_weights(self.path, self.named_file)
        arrays = renamed(saved, rules.weights, head, self.path)
        transform(arrays, rules.weights, changes)
        changes = merged(changes, nested(read_settings(rules.reads, arrays)))
        if head == "embed" and (self.path / MODULES).is_file():
            pooling = sentence_transformers.read_pooling(self.path, config.ledger)
            changes |= {"pooling": pooling.modes, "after_pooling": pooling.steps}
            arrays |= pooling.arrays
        settings = card.settings(config.path, changes) | rules.constants
        text = self._text(config, head, settings)
        return Checkpoint("huggingface", settings, arrays, hub_folder=self.path, text=text)
