"""The child process: `python child.py REQUEST ANSWER`."""

from __future__ import annotations

import errno
import importlib
import json
import sys
import traceback
import types
from pathlib import Path
from typing import Any

_PACKAGE = "convertkit_tracer"
_JOBS = {
    "catalog": "catalog",
    "parameter_names": "catalog",
    "factory": "live",
    "eager": "live",
    "gluonnlp": "live",
    "reference": "oracle",
}


def _import_mxnet() -> None:
    import numpy

    vars(numpy).setdefault("bool", bool)  # MXNet still uses this alias
    importlib.import_module("mxnet")


def _describe(error: BaseException) -> str:
    text = importlib.import_module(f"{_PACKAGE}.exports").without_stack(error)
    if type(error).__name__ == "Rejected":
        return text
    here = str(Path(__file__).parent)
    frames = [
        f
        for f in traceback.extract_tb(error.__traceback__)
        if not f.filename.startswith((here, "<", sys.prefix, sys.base_prefix))
    ]
    where = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""
    return f"{where}{type(error).__name__}: {text[:600]}"


def _answer(job: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        _import_mxnet()
    except Exception as error:  # beside NumPy 2 it is an AttributeError
        return {"missing": str(error), "mxnet": True}
    try:
        module = importlib.import_module(f"{_PACKAGE}.{_JOBS[job]}")
        return {"result": getattr(module, job)(**arguments)}
    except ImportError as error:
        return {"missing": str(error)}
    except (Exception, SystemExit) as error:
        starved = isinstance(error, MemoryError) or getattr(error, "errno", 0) in (
            errno.ENOSPC,
            errno.EFBIG,
        )
        return {"system" if starved else "error": _describe(error)}


def main() -> None:
    # As a package of its own name, this folder cannot shadow the user's modules.
    package = sys.modules[_PACKAGE] = types.ModuleType(_PACKAGE)
    package.__path__ = [str(Path(__file__).parent)]
    sys.path = [entry for entry in sys.path if entry not in package.__path__]
    request, answer = map(Path, sys.argv[1:])
    answer.write_text(json.dumps(_answer(**json.loads(request.read_text()))))


if __name__ == "__main__":
    main()
