"""Hugging Face models: their files give the family, the head, the labels and the tokenizer."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convertkit.errors import BadInput
from convertkit.runtime.generation.stored import from_generation_config, from_model_config
from convertkit.sources import hub, tracing
from convertkit.sources.cards import Card, cards
from convertkit.sources.cards.huggingface import HuggingFace
from convertkit.sources.huggingface import weights
from convertkit.sources.huggingface.pooling import MODULES, read_pooling
from convertkit.sources.huggingface.settings import translate
from convertkit.sources.huggingface.transforms import transform
from convertkit.sources.huggingface.weight_names import renamed
from convertkit.sources.model_settings import merged, nested
from convertkit.sources.recognition import read_settings
from convertkit.sources.source import Request, Source
from convertkit.sources.tracing import Checkpoint

_FILES = (
    *("config.json", "generation_config.json", weights.WHOLE, weights.INDEX, *hub.TOKENIZER_FILES),
    *(MODULES, "sentence_bert_config.json", "config_sentence_transformers.json"),
    *("[0-9]_*/config.json", f"[0-9]_*/{weights.WHOLE}"),
)
# Both heads call their layer `classifier`, so only the class tells what it labels.
_LABELLED = {"classify": "each text", "tag": "each token"}


def _families() -> dict[str, Card]:
    """The cards that read Hugging Face models, by `model_type`."""
    return {card.huggingface.model_type: card for card in cards() if card.huggingface}


@dataclass(frozen=True)
class Folder:
    path: Path
    config: dict[str, Any]
    named_file: Path | None

    @classmethod
    def of(cls, name: str, flag: str) -> Folder:
        """Opens a folder, or that of a safetensors file, or downloads a model by its id."""
        path = Path(name).expanduser()
        file = path if path.suffix == ".safetensors" else None
        if not (file or path.is_dir()):
            path = hub.download(name, _FILES, flag)
            if shards := weights.shards(path):
                hub.download(name, sorted(set(shards.values())), flag)
        folder = path.parent if file else path
        return cls(folder, hub.read_json(folder / "config.json"), file)

    @property
    def card(self) -> Card | None:
        return _families().get(str(self.config.get("model_type")))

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

    def _text(self) -> dict[str, Any]:
        """Class labels, and the defaults for generation. Older models keep those in config.json."""
        config, own = self.config, self.path / "generation_config.json"
        labels = config.get("id2label") or {}
        text: dict[str, Any] = {
            "generation": from_generation_config(hub.read_json(own))
            if own.is_file()
            else from_model_config(config),
            "labels": [str(labels.get(str(number), number)) for number in range(len(labels))],
        }
        if config.get("problem_type") in ("multi_label_classification", "regression"):
            text["problem"] = config["problem_type"]
        return text

    def checkpoint(self, card: Card, head: str) -> Checkpoint:
        """Reads the folder for `card`, which may be a relative of the folder's own card."""
        where = self.path / "config.json"
        if self.card is None or self.card.architecture != card.architecture:
            kind = self.config.get("model_type")
            raise BadInput(f"{where} describes a '{kind}' model, not {card.architecture}")
        if head != self.head and {head, self.head} == _LABELLED.keys():
            raise BadInput(
                f"{where} describes a {self.kind}, which labels {_LABELLED[str(self.head)]}. "
                f"Its head is {self.head}, not {head}."
            )
        rules = self._rules
        changes, text = translate(self.config, rules, where), self._text()
        stored = weights.read_weights(self.path, self.named_file)
        arrays = renamed(stored, rules.weights, head, self.path)
        transform(arrays, rules.weights, changes)
        changes = merged(changes, nested(read_settings(rules.reads, arrays)))
        if "num_classes" in changes and not text["labels"]:
            text["labels"] = [f"LABEL_{n}" for n in range(changes["num_classes"])]
        if head == "embed" and (self.path / MODULES).is_file():
            pooling = read_pooling(self.path)
            changes |= {"pooling": pooling.modes, "after_pooling": pooling.steps}
            arrays, text = arrays | pooling.arrays, text | pooling.text
        return Checkpoint(card.settings(where, changes), arrays, hub_folder=self.path, text=text)


def is_model(source: str) -> bool:
    path = Path(source).expanduser()
    if path.is_dir():
        return (path / "config.json").is_file() and not any(path.glob("*symbol.json"))
    if path.suffix == ".safetensors":
        return True
    # An id is OWNER/NAME. What looks like a mistyped file is better reported as one.
    is_file = path.suffix in (".json", ".params", ".py", ".yml") or path.parent.exists()
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)) and not is_file


def load(request: Request) -> Source:
    if request.weights or request.model_config:
        raise BadInput(f"{request.source} brings its own weights and settings")
    folder = Folder.of(request.source, "SOURCE as")
    if (card := folder.card) is None:
        raise BadInput(
            f"{request.source} is a '{folder.config.get('model_type')}' model. "
            f"The families that convert from Hugging Face are: {', '.join(_families())}."
        )
    if not request.head and folder.head not in card.heads:
        raise BadInput(
            f"{request.source} is a {folder.kind}, and that head is not implemented. "
            f"--head names another of its weights: {', '.join(card.heads)}."
        )
    head = tracing.chosen_head(card, request.head or folder.head)
    name = (
        folder.path.resolve().name if Path(request.source).expanduser().exists() else request.source
    )
    source = tracing.trace(name, card, head, folder.checkpoint(card, head), request, request.source)
    source.about |= {"weights": name, "found": {}}
    return source
