"""Loads the bundle that this file is in. It needs only numpy and apache-tvm-ffi.

    import loader
    model = loader.load()
    outputs = model(*arrays)

Text also needs the tokenizers package. A bundle is code: load only those that you trust.
"""

from __future__ import annotations

import hashlib
import importlib
import os
import sys
import types
from pathlib import Path
from typing import Any

_HERE = Path(__file__).resolve().parent
# Bundles of different releases can then be loaded side by side.
_PACKAGE = "convertkit_runtime_" + hashlib.sha256(os.fsencode(_HERE)).hexdigest()[:12]


def _runtime(module: str) -> Any:
    package = sys.modules.setdefault(_PACKAGE, types.ModuleType(_PACKAGE))
    package.__path__ = [str(_HERE / "lib" / "python")]
    return importlib.import_module(f"{_PACKAGE}.{module}")


def load(
    folder: str | os.PathLike[str] = _HERE,
    threads: int | None = None,
    replicas: int = 1,
    check: bool = True,
    device: int = 0,
) -> Any:
    return _runtime("model").Model(folder, threads, replicas, check, device)


ConvertkitError = _runtime("errors").ConvertkitError
