"""Operators that run a subgraph: loops, conditionals and `_CachedOp`.

The `*_locs` attributes wire a node's inputs to a subgraph's.
"""

from __future__ import annotations

from collections.abc import Sequence

from convertkit.graph.attributes import Ints
from convertkit.ir import build
from convertkit.ir.dims import Dim
from convertkit.ir.program import Refusal, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import Context, at_least, converter

Step = tuple[list[Tensor], list[Tensor]]
_COUNTS = ["num_args", "num_outputs"]


def _chosen(items: Sequence[Tensor], positions: Ints) -> list[Tensor]:
    if not all(0 <= position < len(items) for position in positions):
        raise Refusal(f"the positions {positions} do not all lie within {len(items)} inputs")
    return [items[position] for position in positions]


def _split(results: list[Tensor], emitted: int, states: int) -> Step:
    if len(results) != emitted + states:
        raise Refusal(f"the body has {len(results)} outputs, and needs {emitted + states}")
    return results[:emitted], results[emitted:]


def _truth(results: list[Tensor]) -> Tensor:
    return build.cast(build.reshape(results[0], [1]), "bool")


@converter("_foreach", "_npx_foreach", ignore=_COUNTS, check=at_least(0, "num_out_data"))
def foreach(
    *inputs: Tensor,
    num_out_data: int,
    in_data_locs: Ints,
    in_state_locs: Ints,
    remain_locs: Ints,
    context: Context,
) -> list[Tensor]:
    places = in_data_locs + in_state_locs + remain_locs
    if sorted(places) != list(range(len(inputs))) or not in_data_locs:
        raise Refusal(f"the positions {places} do not cover its {len(inputs)} inputs")
    data, others = inputs[: len(in_data_locs)], inputs[len(in_data_locs) :]
    initial, shared = others[: len(in_state_locs)], others[len(in_state_locs) :]
    count = data[0].shape[build.axis_of(0, data[0].ndim)]
    for x in data:
        same_size(count, x.shape[build.axis_of(0, x.ndim)])

    def row(x: Tensor, step: Dim) -> Tensor:
        one = build.row(x, step)
        return one if one.ndim or context.numpy_shapes else build.reshape(one, [1])

    def body(step: Dim, states: list[Tensor]) -> Step:
        values = [*(row(x, step) for x in data), *states, *shared]
        results = context.run(0, [values[places.index(n)] for n in range(len(places))])
        return _split(results, num_out_data, len(states))

    outputs, final = build.loop(count, initial, body)
    return outputs + final


@converter(
    "_while_loop",
    "_npx_while_loop",
    ignore=_COUNTS,
    check=at_least(0, "num_out_data", "max_iterations"),
)
def while_loop(
    *inputs: Tensor,
    num_out_data: int,
    max_iterations: int,
    cond_input_locs: Ints,
    func_input_locs: Ints,
    func_var_locs: Ints,
    context: Context,
) -> list[Tensor]:
    arguments = _chosen(inputs, func_input_locs)
    initial = _chosen(arguments, func_var_locs)

    def holding(variables: list[Tensor]) -> list[Tensor]:
        now = {func_input_locs[n]: x for n, x in zip(func_var_locs, variables, strict=True)}
        return [now.get(n, x) for n, x in enumerate(inputs)]

    def going_on(variables: list[Tensor]) -> Tensor:
        return _truth(context.run(0, _chosen(holding(variables), cond_input_locs)))

    def body(_: Dim, variables: list[Tensor]) -> Step:
        results = context.run(1, _chosen(holding(variables), func_input_locs))
        return _split(results, num_out_data, len(initial))

    outputs, final = build.while_loop(max_iterations, initial, going_on, body)
    return outputs + final


@converter("_cond", "_npx_cond", ignore=_COUNTS)
def cond(
    *inputs: Tensor,
    cond_input_locs: Ints,
    then_input_locs: Ints,
    else_input_locs: Ints,
    context: Context,
) -> list[Tensor]:
    test = _truth(context.run(0, _chosen(inputs, cond_input_locs)))
    then = context.run(1, _chosen(inputs, then_input_locs))
    otherwise, _ = _split(context.run(2, _chosen(inputs, else_input_locs)), len(then), 0)
    return build.conditional(test, then, otherwise)


_EXECUTOR_SETTINGS = """
static_alloc static_shape inline_limit forward_bulk_size backward_bulk_size data_indices
param_indices is_dynamic
"""


@converter("_CachedOp", ignore=_EXECUTOR_SETTINGS.split())
def cached_op(*inputs: Tensor, context: Context) -> list[Tensor]:
    """A part of the graph that MXNet runs with an executor of its own."""
    return context.run(0, inputs)
