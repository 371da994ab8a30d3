"""Settles what a source's inputs are, from what it knows itself and what the user says."""

from __future__ import annotations

import dataclasses
import functools
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from convertkit.errors import BadInput, unknown
from convertkit.graph.nodes import Graph, Node
from convertkit.graph.specs import Bounds, InputSpec, natural_order
from convertkit.graph.variables import allows_shape, is_parameter, stored_shape
from convertkit.importer.labels import likely_labels
from convertkit.importer.liveness import live_nodes
from convertkit.importer.predictions import keep_flags
from convertkit.importer.walker import import_graph
from convertkit.ir.dims import MAX_SIZE, Dim, Symbol
from convertkit.ir.program import Check
from convertkit.ir.tensor import Input, Tensor, constant
from convertkit.lowering.heads import settle_labels
from convertkit.lowering.positions import position_bounds
from convertkit.lowering.served import served_inputs
from convertkit.sources.attribute_names import has_attribute_names
from convertkit.sources.exported import Export, is_stored, stored_dtype
from convertkit.sources.source import Source

_LOOKS_UP = re.compile(r"(?i)embedding|take")


class NeedsShapes(BadInput):
    """The source does not describe all its inputs, or lacks weights."""


@dataclass(frozen=True)
class Signature:
    inputs: list[InputSpec]
    bounds: Bounds  # of every named dimension, the fixed ones too

    def sizes(self) -> dict[str, Dim]:
        return {
            name: lo if lo == hi else Symbol(name, lo, hi).dim
            for name, (lo, hi) in self.bounds.items()
        }


def placeholder(spec: InputSpec, sizes: Mapping[str, Dim]) -> Tensor:
    shape = [sizes[size] if isinstance(size, str) else size for size in spec.shape]
    return Tensor(shape, spec.dtype or "float32", Input(), spec.name)


def _suggestion(source: Source, name: str) -> str:
    role = source.main.roles.get(name)
    whole = ":int32" if source.main.graph.numpy_shapes else ":float32"
    sequence = f"batch,seq{whole}"
    layout = {"ids": sequence, "types": sequence, "length": f"batch{whole}"}.get(
        role.kind if role else "", "batch,SIZE:float32"
    )
    if (saved := source.weights.get(name)) is not None:
        sizes = ("batch", *saved.shape[1:])[: saved.ndim]
        layout = f"{','.join(map(str, sizes))}:{saved.dtype}"
    return f"--input {shlex.quote(f'{name}={layout}')}"


def _check_weight(source: Source, node: Node) -> None:
    actual = source.weights[node.name].shape
    if not allows_shape(node, actual):
        raise BadInput(
            f"{source.provenance.weights}: the weight '{node.name}' is {actual}, "
            f"and the graph needs {stored_shape(node)}"
        )


def _lacking_weights(source: Source, absent: Sequence[str]) -> NeedsShapes:
    file = source.provenance.weights
    if has_attribute_names(source.main.graph, source.weights):
        return NeedsShapes(
            f"{file} has the names of save_parameters, such as '{next(iter(source.weights))}', "
            f"and the graph has others, such as '{absent[0]}'. Their shapes do not pair them off "
            "in exactly one way.\n"
            "  Load the weights into their block and call its export(), or convert the block as "
            "FILE.py:FUNCTION with --weights. For a model of GluonNLP, name the weights as SOURCE."
        )
    where = f"{file} lacks" if file else "no .params file was found, so the graph lacks"
    return NeedsShapes(
        f"{where} {len(absent)} weights, such as '{absent[0]}'. Name the right file with --weights."
    )


def _imported(
    source: Source, specs: Sequence[InputSpec], sizes: Mapping[str, Dim]
) -> tuple[list[Tensor], list[Check]]:
    weights = {name: constant(array, name) for name, array in source.weights.items()}
    inputs = {spec.name: placeholder(spec, sizes) for spec in specs}
    return import_graph(source.main.graph, weights | inputs)


def _about_shapes_file(source: Source) -> str:
    """Why the file of shapes beside an export, if it has one, leaves inputs undescribed."""
    if not isinstance(source, Export):
        return ""
    if source.served:
        return f"  {source.served.file.name} does not describe every one.\n"
    return f"  {source.shapes_problem}\n" if source.shapes_problem else ""


def _without_labels(graph: Graph, names: Sequence[str]) -> str:
    labels = likely_labels(graph).intersection(names)
    numbers = {number for number, node in enumerate(graph.nodes) if node.name in labels}
    flags = keep_flags(graph, numbers, or_inner=True) if labels else None
    return (
        f"\n  Every output reads a label. For the prediction alone, give no label and add: {flags}"
        if flags
        else ""
    )


def _inputs(
    source: Source, given: Sequence[InputSpec], typed: str
) -> tuple[list[InputSpec], list[str]]:
    """The inputs in order, and notes for the user. An error repeats SOURCE as it was `typed`."""
    graph = source.main.graph
    variables = {node.name: node for node in graph.variables()}
    known = {spec.name: spec for spec in source.main.inputs}
    for spec in given:
        if spec.name not in variables and spec.name not in known:
            raise unknown(
                "input", spec.name, [x for x in (known | variables) if x not in source.weights]
            )
        if source.card:
            raise BadInput(
                "a catalog model has its own inputs; fix or bound their sizes with --dim"
            )
    specs = {}
    for spec in given:
        stored = (
            known[spec.name].dtype if spec.name in known else stored_dtype(variables[spec.name])
        )
        specs[spec.name] = dataclasses.replace(spec, dtype=spec.dtype or stored)
    live = {
        node.name: node
        for node in live_nodes(graph).values()
        if node.is_variable and node.name not in specs
    }
    saved = [x for x, node in live.items() if x not in known and is_stored(node, source.weights)]
    for name in saved:
        _check_weight(source, live[name])
    open_names = sorted(live.keys() - {*saved, *known}, key=natural_order)
    if saved and not (open_names or specs or known):
        first = min(saved, key=lambda name: is_parameter(live[name]))
        raise NeedsShapes(
            f"{source.provenance.weights} holds an array for every variable of the graph, "
            "which leaves the model no input.\n"
            "  Name each input with --input, as in this guess:\n"
            f"  convertkit convert {shlex.quote(typed)} {_suggestion(source, first)}"
        )
    if absent := [name for name in open_names if is_parameter(live[name])]:
        raise _lacking_weights(source, absent)
    if open_names and isinstance(source, Export) and source.served:
        order = [x.name for x in source.served.inputs]
        if set(open_names) <= set(order):
            others = list((known | specs).values())
            found = served_inputs(source, open_names, others, functools.partial(_imported, source))
            described = {spec.name: spec for spec in (*found, *others)}
            inputs = [described[x] for x in dict.fromkeys([*order, *described]) if x in described]
            return inputs, [f"From {source.served.file.name}: {' '.join(map(str, found))}"]
    if open_names:
        flags = [
            *(f"--input {shlex.quote(str(x))}" for x in given),
            *(_suggestion(source, x) for x in open_names),
        ]
        raise NeedsShapes(
            f"the graph does not store the shapes of its inputs: {', '.join(open_names)}\n"
            f"{_about_shapes_file(source)}"
            "  Check the sizes and dtypes of this guess, then run it:\n"
            f"  convertkit convert {shlex.quote(typed)} {' '.join(flags)}"
            f"{_without_labels(graph, open_names)}"
        )
    if specs.keys() >= known.keys() and not source.examples:
        return list(specs.values()), []
    merged = known | specs
    is_ordered = source.examples or source.card
    return [merged[x] for x in (merged if is_ordered else sorted(merged, key=natural_order))], []


def _with_facts_of_graph(source: Source, signature: Signature) -> Source:
    """Adds what only the imported graph shows: the bounds of sizes, and whether labels fit."""
    graph, roles = source.main.graph, source.main.roles
    looks_up = any(_LOOKS_UP.search(node.op) for node in graph.all_nodes())
    if not (looks_up or (isinstance(source, Export) and source.text.labels)):
        return source
    sizes = signature.sizes()
    inputs = [placeholder(spec, sizes) for spec in signature.inputs]
    outputs, checks = _imported(source, signature.inputs, sizes)
    if looks_up:
        ids = [x for x in inputs if x.name in roles and roles[x.name].kind == "ids"]
        ids_sizes = [size for x in ids for size in x.shape]
        bounds = position_bounds(outputs, checks, sizes.keys(), ids_sizes)
        source = dataclasses.replace(source, bounds=bounds)
    if isinstance(source, Export) and source.text.labels:
        return settle_labels(source, inputs, outputs)
    return source


def settle(
    source: Source, given: Sequence[InputSpec], chosen: Bounds, typed: str
) -> tuple[Source, Signature]:
    """The source with what its inputs have shown about it, and those inputs with their bounds.

    A card's block states its own bounds. Any other source gets them here, from its graph.
    """
    inputs, notes = _inputs(source, given, typed)
    source = source.with_notes(*notes)
    if not source.card:
        source = _with_facts_of_graph(source, _bounded(source, inputs, chosen))
    return source, _bounded(source, inputs, chosen)


def _bounded(source: Source, inputs: list[InputSpec], chosen: Bounds) -> Signature:
    loosest_first = sorted(source.bounds.items(), key=lambda bound: -bound[1])
    most = {name: top for total, top in loosest_first for name in total.split("+")}
    names = (size for spec in inputs for size in spec.shape if isinstance(size, str))
    bounds = {name: (source.least.get(name, 0), most.get(name, MAX_SIZE)) for name in names}
    for name, (lo, hi) in chosen.items():
        if name not in bounds:
            raise unknown("dimension", name, bounds)
        if hi > most.get(name, hi):
            raise BadInput(
                f"{name} can be at most {most[name]}, the size of the model's position table"
            )
        least = bounds[name][0]
        if hi < least:
            raise BadInput(f"{name} must be at least {least} for this model")
        bounds[name] = max(lo, least), hi
    return Signature(inputs, bounds)
