"""Imports a source's graphs as functions, and describes them for the manifest."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import get_args

import numpy as np

from convertkit.errors import BadInput
from convertkit.importer.walker import import_graph
from convertkit.ir import dims
from convertkit.ir.dims import Dim
from convertkit.ir.program import Check, Function
from convertkit.ir.tensor import Tensor, constant
from convertkit.lowering import decoder
from convertkit.lowering.probabilities import holds
from convertkit.lowering.signature import Signature, placeholder
from convertkit.runtime.format import schema
from convertkit.runtime.format.schema import Generation
from convertkit.runtime.text.predicting import HEADS
from convertkit.sources.source import Source

_ROLES: tuple[schema.Role, ...] = get_args(schema.Role)


@dataclass
class Program:
    functions: list[Function]  # those that are compiled
    main: Function  # what MXNet's reference is for; a decoder computes it step by step
    sizes: dict[str, Dim]
    generation: Generation | None = None
    holds: dict[int, schema.Holds] = field(default_factory=dict)  # by the output's number


def _weights(source: Source) -> dict[str, Tensor]:
    """The weights as constants. A tied matrix that is saved under several names becomes one."""
    weights: dict[str, Tensor] = {}
    seen: dict[tuple[object, bytes], str] = {}
    for name, array in source.weights.items():
        first = name
        if source.card and array.ndim == 2:
            first = seen.setdefault((array.shape, array[-1:].tobytes()), name)
        tied = first != name and np.array_equal(array, source.weights[first])
        weights[name] = weights[first] if tied else constant(array, name)
    return weights


def lower(
    source: Source,
    signature: Signature,
    cache: decoder.CacheDtype = "float32",
    padded_past: bool = False,
    screens: bool = False,
) -> Program:
    weights = _weights(source)
    sizes = signature.sizes()
    inputs = [placeholder(spec, sizes) for spec in signature.inputs]
    outputs, checks = import_graph(source.main.graph, weights | {x.name: x for x in inputs})
    for total, top in source.bounds.items():
        if all(name in sizes for name in total.split("+")):
            slack = top - sum(sizes[name] for name in total.split("+"))
            message = f"{total} must be at most {top}, the size of the position table"
            if dims.nonnegative(-slack - 1):
                raise BadInput(message)
            if not dims.nonnegative(slack):
                checks.append(Check(slack, message))
    main = Function("main", inputs, outputs, checks)
    if "step" not in source.functions:
        main.answers_texts = source.head in HEADS
        found = (
            {} if source.card else {n: kind for n, x in enumerate(outputs) if (kind := holds(x))}
        )
        return Program([main], main, sizes, holds=found)
    if any(isinstance(size, int) for size in sizes.values()):
        raise BadInput("the generate head needs every size open; bound one with LO..HI instead")
    functions, settings = decoder.lower(source, signature, weights, cache, padded_past, screens)
    if not settings["decoder_only"]:
        main.padded[outputs[0]] = inputs[-1], 0
    return Program(functions, main, sizes, settings)


def _array_spec(name: str, tensor: Tensor) -> schema.ArraySpec:
    return {
        "name": name,
        "shape": [x if isinstance(x, int) else str(x) for x in tensor.shape],
        "dtype": tensor.dtype,
    }


def describe_inputs(source: Source, program: Program) -> list[schema.Input]:
    inputs: list[schema.Input] = []
    for tensor in program.main.inputs:
        inputs.append({**_array_spec(tensor.name, tensor)})
        if role := source.main.roles.get(tensor.name):
            assert role.kind in _ROLES
            fixed = program.sizes.get(str(role.bound))
            inputs[-1]["role"] = role.kind
            inputs[-1]["bound"] = fixed if isinstance(fixed, int) else role.bound
    return inputs


def describe_paddable(program: Program) -> dict[str, schema.Paddable]:
    described: dict[str, schema.Paddable] = {}
    for size, paddable in program.main.paddable.items():
        described[size.name] = {"largest": paddable.largest}
        if paddable.lengths:
            described[size.name]["lengths"] = paddable.lengths.name
    return described


def describe_outputs(source: Source, program: Program) -> list[schema.Output]:
    main = program.main
    outputs: list[schema.Output] = []
    for number, tensor in enumerate(main.outputs):
        name = source.main.outputs[number] if source.main.outputs else f"output{number}"
        outputs.append({**_array_spec(name, tensor)})
        if number in program.holds:
            outputs[-1]["holds"] = program.holds[number]
        if tensor in main.padded:
            lengths, axis = main.padded[tensor]
            padding: schema.Padding = {"lengths": lengths.name, "batch_axis": axis}
            if main.skip_switch:
                outputs[-1]["skippable"] = padding
            else:
                outputs[-1]["padding"] = padding
    return outputs
