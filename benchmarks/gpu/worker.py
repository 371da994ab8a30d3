"""Runs steps for check.py: `python -m worker DEVICE ROUNDS TIMEOUT WITH_TORCH`.

It reads a BUNDLE/STEP from each line of its input, and answers with a line of JSON. A step that
fails ends the process.
"""

from __future__ import annotations

import faulthandler
import gc
import json
import os
import sys
from pathlib import Path
from typing import Any

from steps import Steps
from timing import Timing


def torch_peer(device: int) -> Any:
    """The module `peer`, if PyTorch is installed and can use the GPU."""
    try:
        import peer
    except ImportError:
        return None
    return peer if peer.select(device) else None


def main(device: int, rounds: int, timeout: int, with_torch: int) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints is no answer
    faulthandler.enable()
    # PyTorch must load its CUDA libraries before a bundle loads its own. Steps that do not need it
    # keep it out, or tvm_ffi would import it, and the bundle's libraries would go untested.
    peer = torch_peer(device) if with_torch else None
    if peer is None:
        sys.modules["torch"] = None  # type: ignore[assignment]
    for line in sys.stdin:
        bundle, step = line.strip().split("/")
        faulthandler.dump_traceback_later(timeout, exit=True)
        kind = Steps if hasattr(Steps, step) else Timing
        found = getattr(kind(Path(bundle).resolve(), device, rounds, peer), step)()
        gc.collect()  # frees the model's memory on the GPU
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps({"status": "passed", **found}), file=answers, flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
