"""The functions of the generate head: `encode` or `read`, `step` and `rank`.

MXNet traces a step that takes each beam's past keys and values as plain inputs. Here those inputs
become views of a pool, read through a table, and the step's new keys and values are written to that
pool in place. Attention then reads the pool directly, and no past is ever copied.

A recurrent step takes states instead. They become views of the last step's results, in which each
beam reads the row of its parent.
"""

from __future__ import annotations

from convertkit.graph.specs import InputSpec
from convertkit.ir import build, dims
from convertkit.ir.dims import MAX_SIZE, Axis, Dim, Shape, Symbol
from convertkit.ir.expr import Expr
from convertkit.ir.program import Conditions, Function, collecting
from convertkit.ir.tensor import Input, Map, Tensor, indices
from convertkit.lowering.generation_defaults import generation_defaults
from convertkit.lowering.signature import Signature, placeholder
from convertkit.ops.activation import log_softmax
from convertkit.ops.importer import import_graph
from convertkit.ops.ordering import picked
from convertkit.runtime.schema import Generation
from convertkit.sources.source import Source, Traced

_LONGEST = 2**20  # keeps sums of positions exact in float32


def _sizes(signature: Signature) -> dict[str, Dim]:
    sizes = signature.sizes()
    sizes |= {name: Symbol(name, 0, _LONGEST).dim for name in ("beams", "past")}
    return sizes | {
        "new": Symbol("new", 1, _LONGEST).dim,
        "entries": Symbol("entries", 1, MAX_SIZE).dim,
    }


def _as_traced(
    name: str, source: Source, sizes: dict[str, Dim], weights: dict[str, Tensor]
) -> Function:
    traced = source.functions[name]
    inputs = [placeholder(spec, sizes) for spec in traced.inputs]
    return Function(
        name, inputs, *import_graph(traced.graph, weights | {x.name: x for x in inputs})
    )


def _entry(table: Tensor, row: Dim, position: Dim, pool: Tensor) -> Dim:
    return build.position(table[*dims.unflatten(row, table.shape[:2]), position], pool.shape[1])


def _past(table: Tensor, pool: Tensor) -> Tensor:
    shape = [table.shape[0] * table.shape[1], pool.shape[0], table.shape[2], pool.shape[2]]
    return build.view(shape, lambda at: pool[at[1], _entry(table, at[0], at[2], pool), at[3]])


def _append(fresh: Tensor, places: Tensor, pool: Tensor) -> Tensor:
    axes = tuple(map(Axis, fresh.shape))
    row, head, position, feature = at = indices(axes)
    place = (head, _entry(places, row, position, pool), feature)
    return Tensor(pool.shape, pool.dtype, Map(axes, fresh[at], place=place, into=pool), "cache")


def _step(
    source: Source, sizes: dict[str, Dim], weights: dict[str, Tensor], pasts: list[InputSpec]
) -> Function:
    traced = source.functions["step"]
    plain = [placeholder(spec, sizes) for spec in traced.inputs if spec not in pasts]
    table, places = (
        placeholder(InputSpec(x, ("batch", "beams", x), "int32"), sizes) for x in ("past", "new")
    )
    pools = [
        placeholder(InputSpec(x.name, (x.shape[1], "entries", x.shape[3])), sizes) for x in pasts
    ]
    variables = {x.name: x for x in plain} | {pool.name: _past(table, pool) for pool in pools}
    (logits, *fresh), checks = import_graph(traced.graph, weights | variables)
    writes = [_append(x, places, pool) for x, pool in zip(fresh, pools, strict=True)]
    return Function("step", [*plain, table, places, *pools], [logits], checks, writes)


def _inherited(parents: Tensor, state: Tensor) -> Tensor:
    def element(at: Shape) -> Expr:
        parent = parents[*dims.unflatten(at[0], parents.shape)]
        return state[build.position(parent, state.shape[0]), at[1]]

    return build.view([parents.count, state.shape[1]], element)


def _recurrent_step(
    source: Source, sizes: dict[str, Dim], weights: dict[str, Tensor], states: list[InputSpec]
) -> Function:
    traced = source.functions["step"]
    plain = [placeholder(spec, sizes) for spec in traced.inputs if spec not in states]
    parents = placeholder(InputSpec("parents", ("batch", "beams"), "int32"), sizes)
    before = [placeholder(InputSpec(x.name, ("entries", x.shape[1])), sizes) for x in states]
    variables = {x.name: x for x in plain} | {x.name: _inherited(parents, x) for x in before}
    return Function(
        "step", [*plain, parents, *before], *import_graph(traced.graph, weights | variables)
    )


def _top_k(vocabulary: int) -> Function:
    """Each row's best log-probabilities and their tokens. The second input only says how many.

    The bundle format names this function `rank`.
    """
    count = Symbol("count", 1, vocabulary).dim
    logits = Tensor([Symbol("rows").dim, vocabulary], "float32", Input())
    with collecting(Conditions()):
        order = build.top_k(logits, count, descending=True)
        return Function(
            "rank",
            [logits, Tensor([count], "int8", Input())],
            [picked(log_softmax(logits), order), order],
        )


def _with_role(traced: Traced, kind: str) -> list[InputSpec]:
    return [
        x for x in traced.inputs if x.name in traced.roles and traced.roles[x.name].kind == kind
    ]


def lower(
    source: Source, signature: Signature, weights: dict[str, Tensor]
) -> tuple[list[Function], Generation]:
    """The functions, and the manifest's `generation`."""
    assert source.card, "only a catalog model has the generate head"
    main, step, decoder_only = (
        source.main,
        source.functions["step"],
        "encode" not in source.functions,
    )
    ids, lengths = _with_role(main, "ids"), _with_role(main, "length")
    vocabulary = int(main.roles[ids[-1].name].bound)
    _, longest_prompt = signature.bounds["seq" if decoder_only else "src"]
    _, positions = signature.bounds["seq" if decoder_only else "tgt"]
    settings: Generation = {
        "decoder_only": decoder_only,
        "search": source.card.generation.search,
        "vocabulary": vocabulary,
        "positions": min(positions, _LONGEST),
        "longest_prompt": longest_prompt,
        "defaults": generation_defaults(source, vocabulary, decoder_only),
    }
    if states := _with_role(step, "state"):
        functions = [_recurrent_step(source, _sizes(signature), weights, states)]
        settings["states"] = [int(x.shape[1]) for x in states]
    else:
        pasts = _with_role(step, "past")
        functions = [_step(source, _sizes(signature), weights, pasts)]
        _, heads, _, head_size = pasts[0].shape
        settings |= {"layers": len(pasts) // 2, "heads": int(heads), "head_size": int(head_size)}
    first = [
        _as_traced(name, source, _sizes(signature), weights)
        for name in ("encode", "read")
        if name in source.functions
    ]
    if not decoder_only:
        sides = zip(ids, lengths, strict=True)
        settings["argument_order"] = [main.inputs.index(x) for side in sides for x in side]
    return [*first, *functions, _top_k(vocabulary)], settings
