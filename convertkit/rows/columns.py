"""Which column or key holds the text, its pair, an id, the true answer and recorded answers."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from convertkit.runtime.format.columns import PAIR_NAMES, TEXT_NAMES, plain_name

_NUMBERS, _STRUCTURES = ("score", "start", "end"), ("scores", "embedding", "entities", "words")
_ANSWERS = ("label", "answer", "text", "masks", "next", *_NUMBERS, *_STRUCTURES)


@dataclass(frozen=True)
class Row:
    number: int  # from 1: of its line, or of its record in a table or an array
    place: str  # for an error, as in "line 7"
    text: str
    pair: str | None = None
    id: object = None  # a value that JSON can hold
    gold: object = None
    recorded: dict[str, Any] = field(default_factory=dict)  # under the keys of `predict`'s answers


@dataclass(frozen=True)
class Columns:
    """The columns that the user named."""

    text: str | None = None
    pair: str | None = None
    gold: str | None = None

    def has_text(self, names: Collection[str]) -> bool:
        wanted = [plain_name(self.text)] if self.text else TEXT_NAMES
        return any(plain_name(name) in wanted for name in names)

    def wanted_text(self) -> str:
        if self.text:
            return f"'{self.text}'"
        return "text, sentence, sentence1 or question; name another with --text-column"


def _parsed(key: str, value: object) -> object:
    """A recorded answer's value. In a table, a number or a structure is parsed from its text."""
    if not isinstance(value, str) or key in ("label", "answer", "text"):
        return value
    try:
        return float(value.replace(",", ".")) if key in _NUMBERS else json.loads(value)
    except (ValueError, RecursionError):
        raise ValueError(f"its {key} is not {'a number' if key in _NUMBERS else 'JSON'}") from None


def _as_json(value: object) -> object:
    """Parquet has types that JSON lacks, such as dates, decimals and UUIDs. They become text."""
    if isinstance(value, str | int | float | None):
        return value
    return json.loads(json.dumps(value, default=str))


class Layout:
    """The meaning of each of a record's names. Raises `ValueError` if that is not clear."""

    def __init__(self, names: Collection[str], named: Columns, reads_answers: bool) -> None:
        self._names, self._free = names, [name for name in names if name.strip()]
        self._gold = self._take("--gold-column", named.gold, ["gold"] if reads_answers else [])
        self._pair = self._take("--pair-column", named.pair, [])
        self._text = self._take("--text-column", named.text, [])
        found = {plain_name(name) for name in self._free}
        if not (self._text or self._pair) and found & {*TEXT_NAMES, *PAIR_NAMES} == {
            "question",
            "sentence",
        }:
            self._pair = self._take("--pair-column", None, ["sentence"])  # as in QNLI
        self._text = self._text or self._take("--text-column", None, TEXT_NAMES)
        if self._text is None:
            raise ValueError(f"it has nothing named {named.wanted_text()}")
        self._pair = self._pair or self._take("--pair-column", None, PAIR_NAMES)
        self._id = self._take("", None, ["id"])
        answers = {key: self._take("", None, [key]) for key in _ANSWERS if reads_answers}
        self._answers = {key: name for key, name in answers.items() if name}

    def _take(self, flag: str, named: str | None, usual: Collection[str]) -> str | None:
        wanted = [plain_name(named)] if named else usual
        found = [x for x in self._free if x == named]
        found = found or [x for x in self._free if plain_name(x) in wanted]
        if named and not found:
            raise ValueError(f"{flag} names '{named}', and it has only {', '.join(self._names)}")
        if len(found) > 1:
            advice = f"choose one with {flag}" if flag and len({*found}) > 1 else "rename one"
            raise ValueError(f"it has both '{found[0]}' and '{found[1]}'; {advice}")
        if found:
            self._free.remove(found[0])
        return next(iter(found), None)

    def row(self, record: Mapping[str, object], number: int, place: str) -> Row:
        def cell(name: str | None) -> object:
            return None if name is None or record.get(name) == "" else record.get(name)

        text, pair = record[str(self._text)], cell(self._pair)
        if not isinstance(text, str):
            raise ValueError(f'it needs a string under "{self._text}"')
        if not isinstance(pair, str | None):
            raise ValueError(f'its "{self._pair}" must be a string')
        # An empty answer is an answer: "no answer".
        given = (
            (key, record[x] if key == "answer" else cell(x)) for key, x in self._answers.items()
        )
        recorded = {key: _parsed(key, x) for key, x in given if x is not None}
        return Row(number, place, text, pair, _as_json(cell(self._id)), cell(self._gold), recorded)
