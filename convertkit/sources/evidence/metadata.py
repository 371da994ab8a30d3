"""Reads the flags and tags that the NER script pickles, without running any code.

Every class or function that the pickle names is replaced by `_Inert`, which only keeps data.
"""

from __future__ import annotations

import io
import pickle
import pickletools
from pathlib import Path
from typing import Any

from convertkit.errors import BadInput
from convertkit.graph import limits
from convertkit.sources.model_settings import Settings

_LARGEST = 2**20
_MOST_TUPLES = 1000  # hashing deeply nested ones would overflow the stack


class _Inert:
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> _Inert:
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """The items of a subclass of dict are not needed."""


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type(
            "Inert", (_Inert,), {}
        )  # a new one, since a pickle can set a class's attributes


def _unpickled(content: bytes) -> Any:
    tuples = 0
    for operation, argument, _ in pickletools.genops(content):
        tuples += operation.name.startswith("TUPLE")
        is_far = operation.name.endswith("PUT") and int(argument or 0) > len(content)
        if is_far or tuples > _MOST_TUPLES:
            raise ValueError("it asks for too much memory")
    return _DataOnly(io.BytesIO(content)).load()


def read_metadata(path: Path) -> tuple[Settings, list[str]]:
    """The script's flags, and the tags in the order of the model's outputs."""
    limits.check_file(path, _LARGEST)
    try:
        config, vocabulary = _unpickled(path.read_bytes()).arguments
        flags, tags = dict(config.state), list(vocabulary.state["_idx_to_token"])
    except (pickle.UnpicklingError, ValueError, TypeError, AttributeError, LookupError, EOFError):
        flags, tags = {}, []
    if not tags or not all(isinstance(x, str) for x in (*tags, *flags)):
        raise BadInput(f"{path} does not hold the NER script's metadata")
    return {name: x for name, x in flags.items() if isinstance(x, str | int | float)}, tags
