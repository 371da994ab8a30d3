"""Opens the batch and the length of the shapes that an export was served with.

    signature.json: data0 [1, 128], data1 [1]   ->   data0=batch,seq  data1=batch

A graph can have a size built in, as in a reshape or an unrolled loop. So each size is opened only
if the graph can be imported with another value of it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from convertkit.errors import CheckFailed
from convertkit.graph.specs import InputSpec
from convertkit.importer.problems import Unsupported, attribute_problems
from convertkit.ir.dims import MAX_SIZE, Dim, Symbol
from convertkit.sources.exported import Export, stored_dtype
from convertkit.sources.served_shapes import ServedInput

# Imports the graph with these inputs and these values of their named sizes.
Importer = Callable[[Sequence[InputSpec], Mapping[str, Dim]], object]

_TIME_NAMES = ("seq", "pair_seq")
_ANY_LENGTH = 16  # tried for a size that the file leaves open


class Time(NamedTuple):
    """The axis along which an input's tokens lie, and the name of its size."""

    axis: int
    name: str


def _dtype(export: Export, served: ServedInput) -> str | None:
    graph = export.main.graph
    node = next(x for x in graph.variables() if x.name == served.name)
    is_whole = graph.numpy_shapes and served.name in export.main.roles
    return served.dtype or stored_dtype(node) or ("int32" if is_whole else None)


def _spec(
    export: Export, served: ServedInput, time: Time | None, batch: int, opens_batch: bool
) -> InputSpec:
    """One served input, with names for the sizes that are opened.

    `batch` is the batch size that it was served with. Any other size that the file leaves open gets
    a name of its own.
    """
    stem, sizes = re.sub(r"\W", "_", served.name), served.shape
    shape: list[int | str] = [size or f"size_{stem}_{n}" for n, size in enumerate(sizes)]
    axes = [] if served.batch_axis is None else [served.batch_axis, *range(len(sizes))]
    if time:
        shape[time.axis] = time.name
        axes = [n for n in axes if n != time.axis]
    # The batch need not come first: a recurrent state has its layers before it.
    if (axis := next((n for n in axes if max(sizes[n], 1) == batch), None)) is not None:
        shape[axis] = "batch" if opens_batch else batch
    return InputSpec(served.name, tuple(shape), _dtype(export, served))


def _times(inputs: Sequence[ServedInput], apart: bool) -> dict[str, Time]:
    """The time axis of each input of ids, and of each input that has the shape of one.

    With `apart`, the second text of a pair gets a length of its own.
    """
    texts = [(x, x.time_axis) for x in inputs if x.time_axis is not None]
    found = {
        text.name: Time(axis, _TIME_NAMES[min(n, 1) if apart else 0])
        for n, (text, axis) in enumerate(texts)
    }
    for text, _ in texts:
        for other in inputs:
            if other.shape[:2] == text.shape:
                found.setdefault(other.name, found[text.name])
    return found


def _layouts(
    export: Export, inputs: Sequence[ServedInput]
) -> Iterator[tuple[list[InputSpec], dict[str, int]]]:
    """Candidates for the inputs, from the most open to the least.

    Each comes with values to test its open sizes at, which differ from the served ones.
    """
    leader = next((x for x in inputs if x.time_axis is not None), inputs[0])
    batch = 1 if leader.batch_axis is None else max(leader.shape[leader.batch_axis], 1)
    lengths = {x.shape[x.time_axis] for x in inputs if x.time_axis is not None}
    length = min(lengths, default=0) or _ANY_LENGTH
    step = -1 if length > 2 else 1  # downwards, since a position table may end at the length
    tried = {"batch": batch + 2, "seq": length + step, "pair_seq": length + 2 * step}
    # Texts that were served at different lengths keep those, since there is only one `max_len`.
    open_times = [_times(inputs, apart) for apart in (True, False)] if len(lengths) == 1 else []
    for times in [*open_times, {}]:
        for opens_batch in (True, False):
            yield [_spec(export, x, times.get(x.name), batch, opens_batch) for x in inputs], tried


def served_inputs(
    export: Export, wanted: Sequence[str], others: Sequence[InputSpec], imported: Importer
) -> list[InputSpec]:
    """The `wanted` inputs, in the file's order. `others` are the rest of the graph's inputs."""
    assert export.served
    inputs = [x for x in export.served.inputs if x.name in wanted]
    failure: CheckFailed | None = None
    seen: list[list[InputSpec]] = []
    for specs, tried in _layouts(export, inputs):
        if specs in seen:
            continue
        seen.append(specs)
        names = {x for spec in (*specs, *others) for x in spec.shape if isinstance(x, str)}
        symbols: dict[str, Dim] = {name: Symbol(name, 0, MAX_SIZE).dim for name in names}
        try:
            imported([*specs, *others], symbols)
            if names & tried.keys():
                imported([*specs, *others], symbols | tried)
        except CheckFailed as error:
            failure = error
            continue
        return specs
    assert failure
    if not isinstance(failure, Unsupported) or attribute_problems(export.main.graph):
        raise failure  # other shapes would not mend it
    hint = (
        f"  The shapes are from {export.served.file.name}: {' '.join(map(str, seen[-1]))}\n"
        "  If those are wrong, describe the inputs with --input."
    )
    raise Unsupported(failure.problems, export.main.graph, hint)
