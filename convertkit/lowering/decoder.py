"""The functions of the generate head: `encode` or `read`, `step` and `rank`.

MXNet traces a step that takes each beam's past keys and values as plain inputs. Here those inputs
become views of a pool, read through a table, and the step's new keys and values are written to that
pool in place. Attention then reads the pool directly, and no past is ever copied. A pool is
`[page][head][entry][feature]`, so that a head's keys lie together and a short run touches only the
pool's front. The encoder's keys and values are read through a list of texts, so finished texts
leave the batch without a copy either. Both can be stored in float16. Where steps are replayed, the
table is padded on the left to one of a few widths, and an input says by how much.

A recurrent step takes states instead. They become views of the last step's results, in which each
beam reads the row of its parent.
"""

from __future__ import annotations

from typing import Literal

from convertkit.graph.specs import InputSpec
from convertkit.importer.walker import import_graph
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import MAX_SIZE, Axis, Dim, Shape, Symbol
from convertkit.ir.expr import Expr
from convertkit.ir.program import Conditions, Function, collecting
from convertkit.ir.tensor import Input, Map, Tensor, indices
from convertkit.lowering.generation_defaults import generation_defaults
from convertkit.lowering.signature import Signature, placeholder
from convertkit.lowering.vocabulary import split_step
from convertkit.ops.common.searching import picked
from convertkit.runtime.format.schema import Generation
from convertkit.runtime.generation.pool import PAGE
from convertkit.sources.source import Source, Traced

CacheDtype = Literal["float32", "float16"]

_LONGEST = 2**20  # keeps sums of positions exact in float32
_LARGEST_HALF = 65504


def _sizes(signature: Signature) -> dict[str, Dim]:
    sizes = signature.sizes()
    sizes |= {name: Symbol(name, 0, _LONGEST).dim for name in ("beams", "past")}
    return sizes | {
        "new": Symbol("new", 1, _LONGEST).dim,
        "entries": Symbol("entries", 1, MAX_SIZE).dim,
        "pages": Symbol("pages", 1, MAX_SIZE // PAGE).dim,
        "texts": Symbol("texts", 0, MAX_SIZE).dim,
    }


def _as_traced(
    name: str, source: Source, sizes: dict[str, Dim], weights: dict[str, Tensor]
) -> Function:
    traced = source.functions[name]
    inputs = [placeholder(spec, sizes) for spec in traced.inputs]
    return Function(
        name, inputs, *import_graph(traced.graph, weights | {x.name: x for x in inputs})
    )


def _stored(value: Expr, dtype: str) -> Expr:
    """Converts a key or a value to the cache's dtype.

    Keys and values are projections of normalised rows, so float16's range suits them; beyond it
    they saturate. T5's residual stream does outgrow float16, but is not cached.
    """
    if dtype == "float16":
        value = expr.select(value > _LARGEST_HALF, _LARGEST_HALF, value)
        value = expr.select(value < -_LARGEST_HALF, -_LARGEST_HALF, value)
    return expr.cast(value, dtype)


def _storing_memory(encode: Function, dtype: str) -> Function:
    """The encoder, with zeros at the padded positions of its results, which no step attends to."""
    _, lengths = encode.inputs

    def stored(memory: Tensor) -> Tensor:
        def element(at: Shape) -> Expr:
            valid = expr.below(at[2], expr.to_dim(lengths[at[0]]))
            return _stored(expr.select(valid, memory[at], 0), dtype)

        return build.compute(memory.shape, element)

    outputs = [stored(memory) for memory in encode.outputs]
    return Function(encode.name, encode.inputs, outputs, encode.checks, ignores_padding=True)


def _of_texts(texts: Tensor, memory: Tensor) -> Tensor:
    """A view of the encoder's keys or values, with the rows of the listed texts."""

    def element(at: Shape) -> Expr:
        row = build.position(texts[at[0]], memory.shape[0])
        return expr.cast(memory[row, *at[1:]], "float32")

    return build.view([texts.count, *memory.shape[1:]], element)


def _place(table: Tensor, at: Shape, pool: Tensor) -> Shape:
    """Where the pool holds an element of (rows, heads, positions, features)."""
    row, head, position, feature = at
    entry = table[*dims.unflatten(row, table.shape[:2]), position]
    page, within = dims.divide(build.position(entry, pool.shape[0] * PAGE), PAGE)
    return page, head, within, feature


def _past(table: Tensor, pool: Tensor) -> Tensor:
    """A view of each beam's past keys or values, gathered from the pool."""
    shape = [table.shape[0] * table.shape[1], pool.shape[1], table.shape[2], pool.shape[3]]
    return build.view(shape, lambda at: expr.cast(pool[_place(table, at, pool)], "float32"))


def _append(fresh: Tensor, places: Tensor, pool: Tensor) -> Tensor:
    """Scatters new keys or values to the pool. `places` are free entries, which no past lists."""
    axes = tuple(map(Axis, fresh.shape))
    at = indices(axes)
    write = Map(axes, _stored(fresh[at], pool.dtype), place=_place(places, at, pool), into=pool)
    return Tensor(pool.shape, pool.dtype, write, "cache")


def _step(
    source: Source, sizes: dict[str, Dim], weights: dict[str, Tensor], dtype: str, padded: bool
) -> Function:
    traced = source.functions["step"]
    pasts, encoded = _with_role(traced, "past"), _with_role(traced, "memory")
    zeros = [] if padded else _with_role(traced, "skipped")
    plain = [placeholder(x, sizes) for x in traced.inputs if x not in pasts + encoded + zeros]
    texts = placeholder(InputSpec("texts", ("batch",), "int32"), sizes)
    memory = [
        placeholder(InputSpec(x.name, ("texts", *x.shape[1:]), dtype), sizes) for x in encoded
    ]
    table, places = (
        placeholder(InputSpec(x, ("batch", "beams", x), "int32"), sizes) for x in ("past", "new")
    )
    pools = [
        placeholder(InputSpec(x.name, ("pages", x.shape[1], PAGE, x.shape[3]), dtype), sizes)
        for x in pasts
    ]
    variables = {x.name: x for x in plain} | {x.name: _of_texts(texts, x) for x in memory}
    variables |= {x.name: build.view([1], lambda _: expr.const(0, "int32")) for x in zeros}
    variables |= {pool.name: _past(table, pool) for pool in pools}
    (logits, *fresh), checks = import_graph(traced.graph, weights | variables)
    writes = [_append(x, places, pool) for x, pool in zip(fresh, pools, strict=True)]
    inputs = [*plain, *([texts, *memory] if memory else []), table, places, *pools]
    return Function("step", inputs, [logits], checks, writes)


def _inherited(parents: Tensor, state: Tensor) -> Tensor:
    """A view of a recurrent state, in which each beam has the row of its parent."""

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


def _log_probabilities(logits: Tensor, best: Tensor) -> Tensor:
    """The log-softmax of each row's `best` logits alone. The first of them is the row's maximum."""

    def element(at: Shape) -> Expr:
        top = best[at[0], 0]
        total = build.along("sum", logits, at, [1], lambda x: expr.call("exp", x - top))
        return best[at] - top - expr.call("log", total)

    return build.compute(best.shape, element)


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
            [_log_probabilities(logits, picked(logits, order)), order],
        )


def _with_role(traced: Traced, kind: str) -> list[InputSpec]:
    return [
        x for x in traced.inputs if x.name in traced.roles and traced.roles[x.name].kind == kind
    ]


def lower(
    source: Source,
    signature: Signature,
    weights: dict[str, Tensor],
    cache: CacheDtype = "float32",
    padded_past: bool = False,
    screens: bool = False,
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
    first = [
        _as_traced(name, source, _sizes(signature), weights)
        for name in ("encode", "read")
        if name in source.functions
    ]
    if states := _with_role(step, "state"):
        functions = [_recurrent_step(source, _sizes(signature), weights, states)]
        settings["states"] = [int(x.shape[1]) for x in states]
    else:
        first = [_storing_memory(encode, cache) for encode in first]
        functions = [_step(source, _sizes(signature), weights, cache, padded_past)]
        pasts = _with_role(step, "past")
        _, heads, _, head_size = pasts[0].shape
        settings |= {"layers": len(pasts) // 2, "heads": int(heads), "head_size": int(head_size)}
        settings["cache_dtype"] = cache
        if padded_past:
            settings["padded_past"] = True
        if screens and (split := split_step(functions[0])):
            functions, settings["screened"] = split, True
    if not decoder_only:
        sides = zip(ids, lengths, strict=True)
        settings["argument_order"] = [main.inputs.index(x) for side in sides for x in side]
    return [*first, *functions, _top_k(vocabulary)], settings
