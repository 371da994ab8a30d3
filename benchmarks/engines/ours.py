"""A bundle as an engine."""

from __future__ import annotations

import functools
import sys
from typing import Any

from benchmarks.engines import Request, Run
from benchmarks.engines.inputs import call_by_call, in_order


def load(setup: Any) -> Run:
    """Loads the bundle with the convertkit of `setup.checkout`."""
    sys.path.insert(0, setup.checkout)
    import convertkit

    return functools.partial(run, setup, convertkit.load(setup.bundle, setup.threads))


def run(setup: Any, model: Any, request: Request) -> Any:
    if "texts" in request:
        predict = functools.partial(model.predict, batch_size=request["batch_size"])
        return call_by_call(request, predict)
    if "options" in request:
        return model.generate(request["ids"], **request["options"])
    return model(*in_order(setup, request))[0]
