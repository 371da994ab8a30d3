"""The bundles of the GPU check, by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.gpu import families
from benchmarks.gpu.builder import Builder, Plan
from tests import attention_graphs
from tests.backends.test_kernels import layer
from tests.conftest import TINY
from tests.graphs import Graph
from tests.ops import test_control_flow
from tests.ops.operator_table import ROWS

_PRECISIONS = ("fp16", "fp32")
_FROM_TEXT = {
    "sockeye": families.sockeye,
    "gnmt": families.gnmt,
    "lstm": families.lstm,
    "tagger": families.tagger,
    "qa": families.question_answering,
    "classifier": families.classifier,
    "classifier-skip-padding": partial(families.classifier, skip_padding=True),
}


def _operators(builder: Builder, family: str) -> Plan:
    g, rows = Graph(), [row for row in ROWS if row.family == family]
    for row in rows:
        row.add_to(g, symbolic=row.symbolic)
    return builder.graph(g, [(g.inputs, [x for row in rows for x in row.expected()])])


def _dense(builder: Builder, precision: str) -> Plan:
    g = layer(130, 150)
    inputs = [g.normal(rows, 130) for rows in (1, 4, 33, 33, 515)]
    return builder.graph(g, [({"x0": x}, g.expected(x0=x)) for x in inputs], precision=precision)


def _convolution(builder: Builder, precision: str) -> Plan:
    g = Graph()
    x, filters = g.input(g.normal(3, 16, 15, 15), "batch,16,15,15"), g.weight(40, 16, 3, 3)
    g.weights["w0"] /= 7
    g.returning(g.Convolution(x, filters, kernel=(3, 3), pad=(1, 1), num_filter=40, no_bias=True))
    return builder.graph(g, precision=precision)


def _tiny(name: str, **options: Any) -> Callable[[Builder], Plan]:
    return lambda builder: builder.catalog(name, {"vocab_size": 61, **TINY[name]}, **options)


def bundles(one_layer: bool) -> dict[str, Callable[[Builder], Plan]]:
    """By name. BERT and BART have their base size, unless they have `one_layer`."""

    def timed(name: str, precision: str, **options: Any) -> Callable[[Builder], Plan]:
        words, layers = {"bert": (30522, 12), "bart": (50265, 6)}[name]
        stack = {"units": 768, "hidden_size": 3072, "num_heads": 12, "num_layers": layers}
        if one_layer:
            stack, words = {"units": 64, "hidden_size": 64, "num_heads": 1, "num_layers": 1}, 300
            sizes = ["seq"] if name == "bert" else ["src", "tgt"]
            options["dims"] = ["batch=1..4", *(f"{size}=1..40" for size in sizes)]
        config = stack if name == "bert" else {"ENCODER": stack, "DECODER": stack}
        dtype = {"fp16": "float16", "fp32": "float32"}[precision]
        peer = {**stack, "words": words, "decoder": name == "bart", "dtype": dtype}
        config = {"vocab_size": words, **config}
        return lambda builder: builder.catalog(name, config, peer, precision=precision, **options)

    operator_families = sorted({row.family for row in ROWS})
    return {
        **{f"bert-{x}": timed("bert", x) for x in _PRECISIONS},
        "bert-fp16-wgmma": timed("bert", "fp16", knobs={"wgmma": 1}),
        "bert-fp32-tf32": timed("bert", "fp32", knobs={"tf32": 1}),
        **{f"bart-{x}": timed("bart", x) for x in _PRECISIONS},
        # In fp32 as well, it would take the pack past its limit. Small bundles generate in fp32.
        "bart-generate-fp16": timed("bart", "fp16", head="generate"),
        **{
            f"{name}-{x}": partial(make, precision=x)
            for name, make in _FROM_TEXT.items()
            for x in _PRECISIONS
        },
        "tiny-bert-skip-padding": _tiny("bert", skip_padding=True),
        "tiny-t5-generate": _tiny("t5", head="generate"),
        "tiny-gpt2-generate": _tiny("gpt2", head="generate"),
        **{f"dense-{x}": partial(_dense, precision=x) for x in _PRECISIONS},
        **{f"convolution-{x}": partial(_convolution, precision=x) for x in _PRECISIONS},
        "attention-mask": lambda builder: builder.graph(attention_graphs.arbitrary_mask()),
        "loop": lambda builder: builder.graph(test_control_flow.scan()),
        "condition": lambda builder: builder.graph(test_control_flow.choice(-1)),
        **{f"operators-{x}": partial(_operators, family=x) for x in operator_families},
    }
