"""Peers that take arrays, and give their first output."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import Request, Run
from benchmarks.engines.inputs import by_name, in_order


def mxnet_1(setup: Any) -> Run:
    """MXNet 1.9.1. An executor, unlike a Gluon block, has oneDNN's operators fused by default."""
    import mxnet as mx

    symbol, weights, statistics = mx.model.load_checkpoint(setup.prefix, 0)

    @functools.cache
    def bound(shape: tuple[int, ...], dtype: Any) -> Any:
        types = {name: x.dtype for name, x in weights.items()} | {"data": dtype}
        executor = symbol.simple_bind(mx.cpu(), "null", types, data=shape)
        executor.copy_params_from(weights, statistics)
        return executor

    def run(request: Request) -> np.ndarray:
        (data,) = in_order(setup, request)
        return bound(data.shape, data.dtype).forward(data=data)[0].asnumpy()

    return run


def _torch_model(setup: Any) -> Any:
    import torch
    import transformers

    class First(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            seq2seq = "bart" in setup.model
            self.inner = (
                transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModel
            ).from_pretrained(setup.model)

        def forward(
            self, input_ids: Any, attention_mask: Any, decoder_input_ids: Any = None
        ) -> Any:
            decoder = (
                {}
                if decoder_input_ids is None
                else {"decoder_input_ids": decoder_input_ids, "use_cache": False}
            )
            return self.inner(input_ids=input_ids, attention_mask=attention_mask, **decoder)[0]

    torch.set_grad_enabled(False)
    torch.set_num_threads(setup.threads)
    return First().eval()


def torch(setup: Any) -> Run:
    import torch

    model = _torch_model(setup)
    return lambda x: model(**{k: torch.from_numpy(v) for k, v in by_name(setup, x).items()}).numpy()


def _onnx_file(setup: Any) -> Path:
    path = Path(setup.work, f"{Path(setup.model).name}.onnx")
    if not path.exists():
        import torch

        example = by_name(
            setup, {"ids": [[5] * 9] * 2, "lengths": [9, 4], "shifted": [[5] * 7] * 2}
        )
        axes = {name: {0: "batch", 1: "tgt" if "decoder" in name else "src"} for name in example}
        arguments = tuple(map(torch.from_numpy, example.values()))
        torch.onnx.export(
            _torch_model(setup),
            arguments,
            path,
            input_names=list(example),
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
    return path


def onnxruntime_session(setup: Any, path: Path) -> Any:
    """A session for an fp32 file, which in int8 is first quantised dynamically."""
    import onnxruntime

    if setup.precision == "int8":
        from onnxruntime.quantization import quantize_dynamic

        plain, path = path, path.with_suffix(".int8.onnx")
        if not path.exists():
            quantize_dynamic(plain, path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setup.threads
    return onnxruntime.InferenceSession(path, options)


def onnxruntime(setup: Any) -> Run:
    session = onnxruntime_session(setup, _onnx_file(setup))
    return lambda x: session.run(None, by_name(setup, x))[0]


def openvino(setup: Any) -> Run:
    import openvino

    core = openvino.Core()
    hints = {
        "INFERENCE_NUM_THREADS": setup.threads,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": setup.precision.replace("fp", "f"),
    }
    compiled = core.compile_model(_onnx_file(setup), "CPU", hints)
    setup.note = f"runs in {compiled.get_property('INFERENCE_PRECISION_HINT').get_type_name()}"
    session = compiled.create_infer_request()
    return lambda x: session.infer(by_name(setup, x), share_outputs=True)[0]
