"""The keys of a Hugging Face model's JSON files, none of which may be passed over in silence.

Each key is read by the code that implements it, known to have no effect, or refused by name.
`--set KEY=VALUE` overrides a key that is read, and `--set KEY=null` drops any key.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pydantic

from convertkit.config.recipe import spelt
from convertkit.errors import BadInput
from convertkit.sources.hub import read_json
from convertkit.sources.ledger import Ground, Ledger

_DEFAULT = Ground("only value", "Transformers' default")
_LONGEST_SHOWN = 80  # characters of a value in an error


def _shown(key: str, value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return f"{key}={text[:_LONGEST_SHOWN]}{'...' if len(text) > _LONGEST_SHOWN else ''}"


@dataclass
class Keys:
    """One file's keys, and which of them have been read."""

    path: Path
    values: dict[str, Any]
    ledger: Ledger = field(default_factory=Ledger)
    _read: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, path: Path, ledger: Ledger) -> Keys:
        """Reads a file that may be missing, and then has no keys."""
        return cls(path, read_json(path) if path.is_file() else {}, ledger)

    def _stated(self, key: str) -> dict[str, Any]:
        """The user's value under its key, or nothing."""
        return self.ledger.stated(lambda name, _: name.partition(".")[0] == key)

    def has(self, key: str) -> bool:
        self._read.add(key)
        stated = self._stated(key)
        return stated[key] is not None if stated else key in self.values

    def get(self, key: str, default: Any = None, kind: Any = Any) -> Any:
        """The user's value, the file's or the default, checked against the type `kind`."""
        if not self.has(key):
            return default
        stated = self._stated(key)
        value = (stated or self.values)[key]
        try:
            return pydantic.TypeAdapter(kind).validate_python(value)
        except pydantic.ValidationError as error:
            where, problem = "--set" if stated else self.path, error.errors()[0]["msg"]
            raise BadInput(f"{where}: {_shown(key, value)}: {problem}") from None

    def setting(self, key: str, default: Any = None, kind: Any = Any) -> Any:
        """Like `get`, for a value whose origin the summary and the manifest should give."""
        value = self.get(key, default, kind)
        if value is not None:
            self.record(key, value, None if key in self.values else _DEFAULT)
        return value

    def record(self, key: str, value: object, ground: Ground | None = None) -> None:
        """Enters a value in the ledger, unless the user gave it. Its default ground is the file."""
        if not self._stated(key):
            self.ledger.record(key, value, ground or Ground("file", self.path.name))

    def is_read(self, key: str) -> bool:
        return key in self._read

    def pass_over(self, *keys: str) -> None:
        """Accepts keys that another key overrides, or that other code reads from the file."""
        self._read.update(keys)

    def is_dropped(self, key: str) -> bool:
        return bool(self.ledger.stated(lambda name, value: name == key and value is None))

    def refusal(self, key: str, value: object, implemented: Iterable[object]) -> BadInput:
        choices = ", ".join(map(spelt, implemented))
        return BadInput(
            f"{self.path}: {_shown(key, value)} is not implemented. These are: {choices}."
        )

    def refuse_others(
        self, fixed: Mapping[str, Any], no_effect: Iterable[str | re.Pattern[str]]
    ) -> None:
        """Refuses the keys that nothing has read, unless they are known to change no answer.

        `fixed` has the keys of which one value is implemented. Any other key that is null is unset.
        """
        refused = {}
        for key, value in self.values.items():
            if self.is_dropped(key) or key in self._read:
                continue
            if key in fixed:
                if value != fixed[key] and (value or fixed[key]):  # null, false and [] are alike
                    refused[key] = f"is not implemented; only {spelt(fixed[key])} is"
            elif value is not None and not any(re.fullmatch(x, key) for x in no_effect):
                refused[key] = "is not implemented, and may change the model's answers"
        if refused:
            lines = [f"{_shown(key, self.values[key])} {why}." for key, why in refused.items()]
            flags = " ".join(f"--set {key}=null" for key in refused)
            advice = f"If you know that your answers do not depend on it, drop it with {flags}"
            raise BadInput(f"{self.path}: " + "\n  ".join([*lines, advice]))
