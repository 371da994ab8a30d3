"""What a request's document asks: its texts, with their pairs, ids and options."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from convertkit.runtime.errors import BadInput
from convertkit.runtime.format.columns import PAIR_NAMES, TEXT_NAMES, plain_name


@dataclass(frozen=True)
class Question:
    text: str
    pair: str | None = None
    id: object = None
    truncate: bool | None = None  # None leaves it to the server
    stream: bool = False
    options: dict[str, Any] = field(default_factory=dict)  # of generation


@dataclass(frozen=True)
class Keys:
    """The keys or columns of the text and its pair. By default, those of a file of rows."""

    text: str | None = None
    pair: str | None = None

    def names_text(self, names: Collection[str]) -> bool:
        return any(self._roles.get(plain_name(name)) == "text" for name in names)

    @functools.cached_property
    def _roles(self) -> dict[str, str]:
        """What each plain name stands for."""
        roles = {"id": "id"}
        for role, named, usual in (
            ("text", self.text, TEXT_NAMES),
            ("pair", self.pair, PAIR_NAMES),
        ):
            roles |= {plain_name(named): role} if named else dict.fromkeys(usual, role) | roles
        return roles

    def find(self, names: Collection[str], required: bool = True) -> dict[str, str]:
        """Which of these names is the `text`, the `pair` and the `id`."""
        roles, plain = self._roles, [plain_name(name) for name in names]
        if "question" in plain and "sentence" in plain and not (self.text or self.pair):
            roles = roles | {"sentence": "pair"}  # as in QNLI
        found: dict[str, str] = {}
        for name, role in zip(names, map(roles.get, plain), strict=True):
            if role in found:
                raise BadInput(f"it has both '{found[role]}' and '{name}' for its {role}")
            if role:
                found[role] = name
        if required and "text" not in found:
            raise BadInput(
                f"it has no text under '{self.text or 'text'}', and its keys are: "
                f"{', '.join(names) or 'none'}. The server's --text-column names another key."
            )
        return found


def _switch(name: str, *places: dict[str, Any]) -> bool | None:
    """Takes an option that is true or false out of the places where it may be given."""
    given = [value for place in places if (value := place.pop(name, None)) is not None]
    if not all(isinstance(value, bool) for value in given):
        raise BadInput(f"{name} must be true or false")
    return given[0] if given else None


def question(record: object, keys: Keys, option_names: Collection[str] = ()) -> Question:
    """Opens a string or an object. Other keys are passed over, unless in `option_names`."""
    if isinstance(record, str):
        return Question(record)
    if not isinstance(record, Mapping):
        raise BadInput("it is neither a string nor an object with a text")
    record, found = dict(record), keys.find(record)
    text, pair = record[found["text"]], record.get(found.get("pair"))
    if not isinstance(text, str):
        raise BadInput(f"'{found['text']}' must be one string; for several, send a list of objects")
    if not isinstance(pair, str | None):
        raise BadInput(f"'{found['pair']}' must be a string")
    if not isinstance(given := record.get(found.get("id")), str | int | float | None):
        raise BadInput(f"'{found['id']}' must be a string or a number")
    if not isinstance(parameters := record.get("parameters"), Mapping | None):
        raise BadInput("'parameters' must be an object")
    if stray := next((name for name in record if name in option_names), None):
        raise BadInput(f"'{stray}' belongs inside 'parameters'")
    options = dict(parameters or {})
    truncate, stream = (_switch(name, options, record) for name in ("truncate", "stream"))
    return Question(text, pair, given, truncate, bool(stream), options)
