"""A model pickles as its bundle's path and digest and its options, and never as its weights.

Pickle stores a function as its module's name and its own. That serves for an installed convertkit.
But a bundle's copy of this package has a name that only its `loader.py` can import, so a model
from there takes the text of `reopening.py` along.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from . import reopening
from .errors import BadInput

_IS_INSTALLED = __package__ == "convertkit.runtime"


def reduce(kind: type, folder: str, digest: str, options: dict[str, Any]) -> tuple[Any, ...]:
    """What `__reduce__` gives for a model of the class `kind`: a function, and its arguments."""
    if _IS_INSTALLED:
        return reopening.reopen, (kind, BadInput, folder, digest, options)
    file = Path(reopening.__file__)  # BUNDLE/lib/python/reopening.py
    loader = str(file.parents[2] / "loader.py")
    names = {"source": file.read_text("utf-8"), "arguments": (loader, folder, digest, options)}
    return eval, ("exec(source) or reopen_with_loader(*arguments)", names)
