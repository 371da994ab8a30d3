"""Transformer-XL of GluonNLP 0.10 and of 1.0, which score given targets.

Both may cut the vocabulary into clusters, whose embeddings narrow as their words get rarer.
The first cluster's softmax also chooses among the others.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, Mapping, NamedTuple, Sequence

from mxnet import np, npx
from mxnet.gluon import HybridBlock, Parameter

from ..exports import Rejected
from . import parts, relative
from .parts import Array, Attend, Input, Model, dense, group, layer_norm, stacked

_EPSILON_V0 = 1e-5


class _Table(NamedTuple):
    first: int  # the id of its first row
    rows: int
    width: int


def _cluster_sizes(cutoffs: list[int], vocab_size: int) -> list[int]:
    sizes = [end - start for start, end in zip([0, *cutoffs], [*cutoffs, vocab_size])]
    if min(sizes) < 1:
        raise Rejected(f"the cutoffs {cutoffs} must rise, within {vocab_size} words")
    return sizes


def _tables(config: Any, width: int, cutoffs: Any, div_val: float | None) -> list[_Table]:
    """The shapes of the clusters' embedding tables, checked against the stated settings."""
    rows, widths = config.table_rows, config.table_widths
    if div_val is not None and div_val <= 0:
        raise Rejected(f"div_val must be positive, and is {div_val}")
    if rows is None:
        rows = _cluster_sizes(cutoffs or [] if div_val not in (None, 1) else [], config.vocab_size)
    if div_val is not None:
        expected = [int(width / div_val**n) for n in range(len(rows))]
        split = len(rows) > 1 if cutoffs is None else bool(cutoffs) and div_val != 1
        if widths not in (None, expected) or split != (len(rows) > 1):
            raise Rejected(f"div_val={div_val} contradicts the embeddings' widths, {widths}")
        widths = expected
    firsts = [0, *itertools.accumulate(rows[:-1])]
    if len(rows) > 1 and cutoffs not in (None, firsts[1:]):
        raise Rejected(f"the cutoffs are set to {cutoffs}, and the weights have {firsts[1:]}")
    return [_Table(*table) for table in zip(firsts, rows, widths or [width])]


def _by_cluster(ids: Array, firsts: Sequence[int], values: Sequence[Array]) -> Array:
    """For each id, the value that its own cluster gave."""
    result = values[0]
    for first, value in zip(firsts[1:], values[1:]):
        result = np.where(ids >= first, value, result)
    return result


def _from(ids: Array, first: int) -> Array:
    return (ids - first).astype("int32") if first else ids


def _embedded(ids: Array, tables: list[_Table], weights: list[Array], widen: list[Array]) -> Array:
    """The adaptive embedding. `widen` has a projection of (units, width), or None, per table."""
    vectors = []
    for table, weight, projection in zip(tables, weights, widen):
        x = np.take(weight, _from(ids, table.first), axis=0, mode="clip")
        vectors.append(x if projection is None else parts.linear(x, projection))
    x = _by_cluster(np.expand_dims(ids, -1), [table.first for table in tables], vectors)
    return x * math.sqrt(x.shape[-1])


def _log_probability(
    target: Array, scores: list[Array], tails: Array, columns: Sequence[int]
) -> Array:
    """The adaptive softmax's log-probability of `target`.

    `scores` has the logits of each cluster's words. `tails` has the logits of the later clusters
    themselves, at `columns`.
    """
    firsts = [0, *itertools.accumulate(x.shape[-1] for x in scores[:-1])]
    head = np.concatenate([scores[0], tails], axis=-1) if columns else scores[0]
    head = npx.log_softmax(head, axis=-1)
    values = [npx.pick(head, target, axis=-1, mode="clip")]
    for first, words, column in zip(firsts[1:], scores[1:], columns):
        word = npx.pick(npx.log_softmax(words, axis=-1), _from(target, first), axis=-1, mode="clip")
        place = firsts[1] + column
        values.append(word + np.squeeze(parts.cut(head, 2, place, place + 1), -1))
    return _by_cluster(target, firsts, values)


def _parameters(shapes: Mapping[str, tuple[int, ...]], **children: Any) -> Any:
    return group(**{name: Parameter(name, shape=x) for name, x in shapes.items()}, **children)


def _data(block: Any, name: str) -> Array:
    """The value of a parameter, or None if the block has no such parameter."""
    return getattr(block, name).data() if hasattr(block, name) else None


class _Scorer(Model):
    def inputs(self, name: str) -> list[Input]:
        config, shape = self.config, self.sequence("seq")
        ids = [Input(x, shape, role="ids", bound=config.vocab_size) for x in (name, "target")]
        return ids + relative.memory_inputs(
            config.num_layers, self.sequence("memory"), config.units
        )

    def new_memories(self) -> list[str]:
        return [f"new_memory{n}" for n in range(self.config.num_layers)]


class TransformerXLV0(_Scorer):
    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        units = config.units
        self.tables = _tables(config, config.embed_size, config.embed_cutoffs, config.embed_div_val)
        self.least_sizes["memory"] = 1  # the mask lets a query see as many keys as the memory has
        shapes = {}
        for n, (table, projected) in enumerate(zip(self.tables, self._projected())):
            shapes[f"embedding{n}_weight"] = (table.rows, table.width)
            if projected:
                shapes[f"projection{n}_weight"] = (units, table.width)
        self.embedding = _parameters(shapes)
        untied = {f"out{name}": shape for name, shape in shapes.items() if not self._tied(name)}
        biases = {f"outembedding{n}_bias": (table.rows,) for n, table in enumerate(self.tables)}
        self.crit = _parameters({**untied, **biases})
        if len(self.tables) > 1:
            self.crit.cluster = dense(config.embed_size, len(self.tables) - 1)
        self.pos_emb = relative.Frequencies(config.embed_size)
        self.transformer_cells = stacked(
            relative.Cell(config, self.pos_emb.width, "relu", _EPSILON_V0)
            for _ in range(config.num_layers)
        )

    def _projected(self) -> list[bool]:
        config = self.config
        always = config.project_same_dim
        if always is None:
            always = config.num_projections in (None, len(self.tables))
        projected = [always or table.width != config.units for table in self.tables]
        if config.project_same_dim is not None and config.num_projections not in (
            None,
            sum(projected),
        ):
            raise Rejected(f"the weights contradict project_same_dim={always}")
        return projected

    def _tied(self, name: str) -> bool:
        """Whether the softmax uses this weight of the embedding, or one of its own."""
        config, key = self.config, "tie_input_output_embeddings"
        stated = getattr(config, key)
        if name.startswith("projection"):
            key, number = (
                "tie_input_output_projections",
                int(name[len("projection") :].split("_")[0]),
            )
            flags = getattr(config, key)
            stated = flags and number < len(flags) and flags[number]
        if config.untied is None:
            return bool(stated)
        tied = f"crit.out{name}" not in config.untied
        if stated is not None and bool(stated) != tied:
            raise Rejected(f"the weights contradict {key}={getattr(config, key)}")
        return tied

    def signature(self, function: str) -> tuple[list[Input], list[str]]:
        return self.inputs("step_input"), ["loss", *self.new_memories(), "states"]

    def _output_weight(self, name: str) -> Array:
        own = _data(self.crit, f"out{name}")
        return _data(self.embedding, name) if own is None else own

    def _loss(self, x: Array, target: Array) -> Array:
        scores, tails = [], None
        for n in range(len(self.tables)):
            projection = self._output_weight(f"projection{n}_weight")
            narrow = x if projection is None else parts.linear(x, np.transpose(projection))
            bias = _data(self.crit, f"outembedding{n}_bias")
            scores.append(parts.linear(narrow, self._output_weight(f"embedding{n}_weight"), bias))
            if n == 0 and len(self.tables) > 1:
                tails = self.crit.cluster(narrow)
        return -_log_probability(target, scores, tails, range(len(scores) - 1))

    def main(self, tokens: Array, target: Array, *memories: Array) -> list[Array]:
        weights, widen = (
            [_data(self.embedding, f"{kind}{n}_weight") for n in range(len(self.tables))]
            for kind in ("embedding", "projection")
        )
        x, clamp = _embedded(tokens, self.tables, weights, widen), self.config.clamp_len
        distances = relative.Distances(x, memories[0], None if (clamp or 0) < 0 else clamp)
        mask = distances.mask(distances.between < distances.remembered)
        sinusoids, updated = self.pos_emb(distances.values), []
        for cell, memory in zip(self.transformer_cells, memories):
            updated.append(relative.moved_on(memory, x))
            x = cell.apply_to(x, memory, distances, sinusoids, mask)
        return [self._loss(x, target), *updated, x]


class _Layer(HybridBlock):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config, units, eps = config, config.units, config.layernorm_eps
        self.attn_query, self.attn_kv = dense(units, units, False), dense(units, 2 * units, False)
        self.rel_pos_score_cell = group(
            _rel_pos_embed=parts.Sinusoids(units), _rel_proj=dense(units, units, False)
        )
        self.layer_norm = layer_norm(units, eps)
        self.ffn = parts.FeedForward(
            units, config.hidden_size, config.activation, layer_norm(units, eps), config.pre_norm
        )

    def apply_to(
        self, x: Array, context: Array, distances: relative.Distances, mask: Array, biases: Any
    ) -> Array:
        heads, pre_norm, cell = self.config.num_heads, self.config.pre_norm, self.rel_pos_score_cell
        query = self.attn_query(self.layer_norm(x) if pre_norm else x)
        keys = self.attn_kv(self.layer_norm(context) if pre_norm else context)
        embedded = cell._rel_proj(cell._rel_pos_embed(distances.values))
        bias = distances.scores(query + relative.flat(biases.query_r_bias), embedded, heads)
        attend = Attend(heads, mask, bias=bias)
        x = x + attend(query + relative.flat(biases.query_k_bias), *np.split(keys, 2, axis=-1))
        return self.ffn(x if pre_norm else self.layer_norm(x))


class TransformerXL(_Scorer):
    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        units, cutoffs = config.units, config.cutoffs
        cutoffs = [cutoffs] if isinstance(cutoffs, int) else cutoffs
        self.tables = tables = _tables(config, config.embed_units, cutoffs, config.div_val)
        # With a div_val of 1 the clusters share one table, so only the settings have the cutoffs.
        self.clusters = [table.rows for table in tables]
        if len(tables) == 1:
            self.clusters = _cluster_sizes(cutoffs or [], config.vocab_size)
        tails = len(self.clusters) - 1
        if config.table_rows and tails != (config.num_tails or 0):
            raise Rejected(
                f"the weights have {config.num_tails or 0} cutoffs; set cutoffs in --model-config"
            )
        self.projects = len(tables) > 1 or tables[0].width != units
        shapes = {f"embed{n}_weight": (x.rows, x.width) for n, x in enumerate(tables)}
        if self.projects:
            shapes.update({f"inter_proj{n}_weight": (x.width, units) for n, x in enumerate(tables)})
        self.word_emb = _parameters(shapes)
        self.crit = group(
            inter_proj_l=stacked(dense(units, x.width, False) for x in tables if self.projects),
            out_proj_l=stacked(dense(x.width, x.rows) for x in tables),
        )
        if tails:
            self.crit.tail_cluster_score_proj = dense(config.embed_units, tails)
        per_head = (config.num_heads, parts.head_size(units, config.num_heads))
        self.decoder = _parameters(
            dict.fromkeys(("query_k_bias", "query_r_bias"), per_head),
            decoder_layers=stacked(_Layer(config) for _ in range(config.num_layers)),
        )
        # GluonNLP saves a projection of each layer's attention, and never applies it.
        self.other_heads = tuple(
            f"decoder.decoder_layers.{n}.out_proj." for n in range(config.num_layers)
        )

    def signature(self, function: str) -> tuple[list[Input], list[str]]:
        score = "log_probability" if len(self.clusters) > 1 else "target_logit"
        return self.inputs("data"), [score, *self.new_memories()]

    def _scored(self, x: Array, target: Array) -> Array:
        crit, count = self.crit, len(self.clusters) - 1
        narrow = [layer(x) for layer in crit.inter_proj_l] if self.projects else [x]
        scores = [layer(y) for layer, y in zip(crit.out_proj_l, narrow)]
        if not count:  # with no cutoffs, GluonNLP leaves out the softmax
            return npx.pick(scores[0], target, axis=-1, mode="clip")
        if len(scores) == 1:
            scores = list(np.split(scores[0], list(itertools.accumulate(self.clusters[:-1])), 2))
        tails = crit.tail_cluster_score_proj(narrow[0])
        return _log_probability(target, scores, tails, range(count)[::-1])

    def main(self, tokens: Array, target: Array, *memories: Array) -> list[Array]:
        config, numbers = self.config, range(len(self.tables))
        weights = [_data(self.word_emb, f"embed{n}_weight") for n in numbers]
        widen = [_data(self.word_emb, f"inter_proj{n}_weight") for n in numbers]
        widen = [None if weight is None else np.transpose(weight) for weight in widen]
        x = _embedded(self.laid_out(tokens), self.tables, weights, widen)
        distances, updated = relative.Distances(x, self.laid_out(memories[0]), None), []
        mask = distances.mask(distances.between <= config.mem_length)
        for layer, memory in zip(self.decoder.decoder_layers, memories):
            context = np.concatenate([self.laid_out(memory), x], axis=1)
            updated.append(self.laid_out(parts.cut(context, 1, -config.mem_length, None)))
            x = layer.apply_to(x, context, distances, mask, self.decoder)
        return [self.laid_out(self._scored(x, self.laid_out(target))), *updated]
