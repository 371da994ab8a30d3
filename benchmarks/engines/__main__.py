"""One engine with one model, answering the harness.

Its one argument is the setup, as JSON. It prints its name and version once the model is loaded.
Then it answers each line of standard input, a request, with one line of times and results.
"""

from __future__ import annotations

import importlib.metadata
import json
import os
import sys
import time
from types import SimpleNamespace

import numpy as np

from benchmarks.engines import arrays, generation, ours, texts

# An engine's name starts with that of its package.
ENGINES = {
    "convertkit": ours.load,
    "mxnet_1": arrays.mxnet_1,
    "torch": arrays.torch,
    "onnxruntime": arrays.onnxruntime,
    "openvino": arrays.openvino,
    "ctranslate2": generation.ctranslate2,
    "transformers": generation.transformers,
    "transformers_pipeline": texts.transformers_pipeline,
    "onnxruntime_classifier": texts.onnxruntime_classifier,
}


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever an engine prints must not be taken for an answer
    setup = SimpleNamespace(note="", **json.loads(sys.argv[1]))
    run = ENGINES[setup.engine](setup)
    package = setup.engine.partition("_")[0]
    version = "" if setup.engine == "convertkit" else importlib.metadata.version(package)
    print(json.dumps(f"{setup.engine} {version} {setup.note}".strip()), file=answers)
    for request in map(json.loads, sys.stdin):
        seconds = []
        for _ in range(request.get("calls", 1)):
            result = None  # or two results would count towards peak memory
            started = time.perf_counter()
            result = run(request)
            seconds.append(time.perf_counter() - started)
        if "save" in request:
            np.save(request["save"], result)
        answer = {"seconds": seconds, "results": result if isinstance(result, list) else None}
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main()
