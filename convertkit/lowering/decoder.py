"""The functions of the generate head: `encode`, `step` and `rank`.

MXNet traces a step that takes each beam's past keys and values as plain inputs. Here those inputs
become views of a pool, read through a table, and the step's new keys and values are written to that
pool in place. Attention then reads the pool directly, and no past is ever copied.
"""

from __future__ import annotations

from typing import Any

from convertkit.graph.specs import InputSpec
from convertkit.ir import build, dims
from convertkit.ir.dims import MAX_SIZE, Axis, Dim, Symbol
from convertkit.ir.program import Conditions, Function, collecting
from convertkit.ir.tensor import Input, Map, Tensor, indices
from convertkit.lowering.signature import Signature, placeholder
from convertkit.ops.activation import log_softmax
from convertkit.ops.importer import import_graph
from convertkit.ops.ordering import picked
from convertkit.sources.source import Source

# Where a checkpoint brings no generation config, the special tokens of its family's vocabulary.
_TOKENS = {
    "bart": {"decoder_start_token_id": 2, "eos_token_id": 2},
    "t5": {"decoder_start_token_id": 0, "eos_token_id": 1},
    "gpt2": {"eos_token_id": 50256},
}
_LONGEST = 2**20  # keeps sums of positions exact in float32


def _sizes(signature: Signature) -> dict[str, Dim]:
    sizes = signature.sizes()
    sizes |= {name: Symbol(name, 0, _LONGEST).dim for name in ("beams", "past")}
    return sizes | {
        "new": Symbol("new", 1, _LONGEST).dim,
        "entries": Symbol("entries", 1, MAX_SIZE).dim,
    }


def _encode(source: Source, sizes: dict[str, Dim], weights: dict[str, Tensor]) -> Function:
    traced = source.functions["encode"]
    inputs = [placeholder(spec, sizes) for spec in traced.inputs]
    return Function(
        "encode", inputs, *import_graph(traced.graph, weights | {x.name: x for x in inputs})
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


def _rank(vocabulary: int) -> Function:
    """Each row's best log-probabilities and their tokens. The second input only says how many."""
    count = Symbol("count", 1, vocabulary).dim
    logits = Tensor([Symbol("rows").dim, vocabulary], "float32", Input())
    with collecting(Conditions()):
        order = build.rank(logits, count, descending=True)
        return Function(
            "rank",
            [logits, Tensor([count], "int8", Input())],
            [picked(log_softmax(logits), order), order],
        )


def lower(
    source: Source, signature: Signature, weights: dict[str, Tensor]
) -> tuple[list[Function], dict[str, Any]]:
    """The functions, and the manifest's `generation`."""
    step, decoder_only = source.functions["step"], "encode" not in source.functions
    pasts = [
        spec
        for spec in step.inputs
        if spec.name in step.roles and step.roles[spec.name].kind == "past"
    ]
    vocabulary = int(source.main.roles[source.main.inputs[0].name].bound)
    functions = [_step(source, _sizes(signature), weights, pasts), _rank(vocabulary)]
    if not decoder_only:
        functions.insert(0, _encode(source, _sizes(signature), weights))
    usual = {
        key: token
        for key, token in _TOKENS[source.about["architecture"]].items()
        if token < vocabulary
    }
    positions = min(signature.bounds["seq" if decoder_only else "tgt"][1], _LONGEST)
    return functions, {
        "decoder_only": decoder_only,
        "layers": len(pasts) // 2,
        "heads": pasts[0].shape[1],
        "head_size": pasts[0].shape[3],
        "vocabulary": vocabulary,
        "positions": positions,
        "longest_prompt": signature.bounds["seq" if decoder_only else "src"][1],
        "defaults": usual | source.text.get("generation", {}),
    }
