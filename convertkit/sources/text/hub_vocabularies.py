"""What a tokenizer class of Transformers takes from a folder's vocabulary files."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convertkit.errors import BadInput
from convertkit.graph import limits
from convertkit.sources import hub

Part = dict[str, Any]  # one step of a tokenizer, as tokenizer.json describes it

_LINE_END = re.compile(r"[^\S\x1c-\x1f]+\Z")  # Unicode's white space, which is less than Python's


@dataclass(frozen=True)
class Saved:
    """A vocabulary, and the rest of tokenizer.json if it comes from there."""

    path: Path
    kind: str  # WordPiece, BPE, Unigram or WordLevel
    vocab: Any
    merges: list[Any] = field(default_factory=list)
    document: Part = field(default_factory=dict)

    @property
    def precompiled(self) -> list[Part]:
        """SentencePiece's table of normalisation, as a list of at most one step."""
        whole = self.document.get("normalizer") or {}
        steps = whole.get("normalizers", [whole])
        return [step for step in steps if step.get("type") == "Precompiled"][:1]


def _lines(path: Path) -> list[str]:
    limits.check_file(path, limits.GRAPH_BYTES)
    try:
        text = path.read_bytes().decode()
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 text") from None
    return [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")] if text else []


def _merges(path: Path) -> list[list[str]]:
    merges = []
    for number, line in enumerate(_lines(path), 1):
        if line.startswith("#version"):
            continue
        if len(pair := line.split(" ")) != 2:
            raise BadInput(f"{path}, line {number}: a merge is two pieces with a space between")
        merges.append(pair)
    return merges


def _from_document(path: Path) -> Saved:
    document = hub.read_json(path)
    model = document.get("model")
    if not isinstance(model, dict) or not isinstance(model.get("vocab"), dict | list):
        raise BadInput(f"{path} is not a tokenizer.json: it has no model with a vocabulary")
    # The first releases of the format do not name the kind.
    shown = "Unigram" if isinstance(model["vocab"], list) else "WordPiece"
    kind = model.get("type") or ("BPE" if "merges" in model else shown)
    return Saved(path, kind, model["vocab"], model.get("merges", []), document)


def read_saved(folder: Path) -> list[Saved]:
    """The folder's vocabularies: tokenizer.json alone, or else those of the older files."""
    if (path := folder / "tokenizer.json").is_file():
        return [_from_document(path)]
    found = []
    if (path := folder / "vocab.txt").is_file():
        # A token's id is the number of its line, so a blank line has one too.
        ids = {_LINE_END.sub("", line): number for number, line in enumerate(_lines(path))}
        found.append(Saved(path, "WordPiece", ids))
    if (path := folder / "vocab.json").is_file() and (folder / "merges.txt").is_file():
        found.append(Saved(path, "BPE", hub.read_json(path), _merges(folder / "merges.txt")))
    return found
