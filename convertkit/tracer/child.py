"""The child process: `python child.py REQUEST ANSWER`."""

from __future__ import annotations

import errno
import importlib
import json
import os
import resource
import sys
import threading
import traceback
import types
from pathlib import Path
from typing import Any

_PACKAGE = "convertkit_tracer"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_JOBS = {
    "catalog": "catalog",
    "parameter_names": "catalog",
    "factory": "live",
    "eager": "live",
    "gluonnlp": "live",
    "reference": "oracle",
    "timed": "oracle",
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
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            return {"no_room": error.errno}
        # MXNet's own writer gives no cause.
        if "FileStream.Write incomplete" in str(error):
            limited = resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY
            return {"no_room": errno.EFBIG if limited else errno.ENOSPC}
        return {"system" if isinstance(error, MemoryError) else "error": _describe(error)}


def _end_with_parent() -> None:
    """Ends this process when the parent closes its standard input, or dies."""
    pipe = os.dup(0)
    with open(os.devnull) as nothing:  # the user's code must not wait on the pipe
        os.dup2(nothing.fileno(), 0)

    def watch() -> None:
        os.read(pipe, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    _end_with_parent()
    # As a package of its own name, this folder cannot shadow the user's modules.
    package = sys.modules[_PACKAGE] = types.ModuleType(_PACKAGE)
    package.__path__ = [str(Path(__file__).parent)]
    sys.path = [entry for entry in sys.path if entry not in package.__path__]
    request, answer = map(Path, sys.argv[1:])
    answer.write_text(json.dumps(_answer(**json.loads(request.read_text()))))


if __name__ == "__main__":
    main()
