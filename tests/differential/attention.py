"""Attention layers, and near misses of them and of their padding masks."""

from tests.differential.case import Value

UNITS = 8

# Conditions on the query's position i, the key's position j, and an integer n for each sequence.
# Each has its comparison, its two sides, and whether it makes n a valid length.
CONDITIONS = [
    *[("less", "j", "n", True), ("less", "i", "n", True)] * 2,
    ("greater", "n", "j", True),
    ("less", "j", "n-1", True),
    ("less_equal", "j", "i", False),
    ("less_equal", "j", "n", False),
    ("less_equal", "i", "n", False),
    ("greater_equal", "j", "n", False),
    ("greater_equal", "i", "n", False),
    ("less_equal", "j-i", "n", False),
    ("less", "j", "2n", False),
    ("less", "j", "reversed n", False),
    ("greater_equal", "reversed j", "n", False),
    ("not_equal", "j", "n", False),
]


class Layer:
    """Works on graph entries. Scores are (batch, heads, queries, keys)."""

    def __init__(self, c):
        self.c, self.g = c, c.graph
        self.heads, self.time_first = c.choose(1, 2, 2, 2, 4, 4), c.chance(0.3)
        self.oddness = c.choose(0.08, 0.08, 0.4)  # the chance of each departure from the usual
        self.x = self.sequence("n")
        self.memory = self.sequence("m") if c.chance(0.2) else self.x
        self.in_range = c.chance(0.25)  # softmax with a longer length reads out of bounds in MXNet

        def draw(rng, shape, sizes):
            if self.in_range:
                return rng.integers(0, min(sizes["n"], sizes["m"]) + 1, shape)
            return rng.integers(-1, sizes["n"] + 3, shape)

        self.n = c.input(["b"], c.choose("int32", "int32", "int64", "float32"), draw=draw)
        self.n_name = list(c.makers)[-1]
        self.given_mask = None
        if c.chance(0.15):  # an input that hides any keys
            shape = "b", "n" if self.memory == self.x else "m"
            mask = c.input(shape, "int32", draw=lambda rng, shape, _: rng.integers(0, 2, shape))
            self.given_mask = mask.entry

    def usually(self, usual, *others):
        return self.c.choose(*others) if self.c.chance(self.oddness) else usual

    def shape(self, time):
        return (time, "b", UNITS) if self.time_first else ("b", time, UNITS)

    def sequence(self, time):
        return self.c.input(self.shape(time)).entry

    def dense(self, x, outputs=UNITS):
        weights = self.c.weight(outputs, UNITS).entry, self.c.weight(outputs).entry
        return self.g.FullyConnected(x, *weights, num_hidden=outputs, flatten=False)

    def split_heads(self, x):
        split = self.g._npx_reshape(x, newshape=(-2, -2, self.heads, UNITS // self.heads))
        return self.g.transpose(split, axes=(1, 2, 0, 3) if self.time_first else (0, 2, 1, 3))

    def terms(self):
        g = self.g

        def steps(x, shape):
            return g._npx_reshape(
                g._contrib_arange_like(x, axis=int(not self.time_first)), newshape=shape
            )

        i, j = steps(self.x, (1, 1, -1, 1)), steps(self.memory, (1, 1, 1, -1))
        n = g._npx_reshape(g.Cast(self.n.entry, dtype="float32"), newshape=(-2, 1, 1, 1))
        return {
            **{"i": i, "j": j, "n": n, "j-i": g._npi_subtract(j, i)},
            **{"n-1": g._minus_scalar(n, scalar=1), "2n": g._mul_scalar(n, scalar=2)},
            **{"reversed j": g.reverse(j, axis=3), "reversed n": g.reverse(n, axis=0)},
        }

    def mask(self):
        c, g, terms = self.c, self.g, self.terms()
        if self.given_mask:
            return g._npx_reshape(g.Cast(self.given_mask, dtype="bool"), newshape=(-2, 1, 1, -1))
        chosen = [c.choose(*CONDITIONS) for _ in range(c.choose(1, 1, 2, 2, 3))]
        chosen = c.choose(chosen, chosen, CONDITIONS[:1], CONDITIONS[:2])
        mask, *others = (g.node(f"_npi_{op}", terms[a], terms[b]) for op, a, b, _ in chosen)
        if any(is_length for *_, is_length in chosen):
            c.lengths.add(self.n_name)
        for other in others:
            if c.chance(0.4):
                floats = (g.Cast(x, dtype="float32") for x in (mask, other))
                mask = g.Cast(g._npi_multiply(*floats), dtype="bool")
            else:
                mask = g.node(f"_npi_logical_{self.usually('and', 'or')}", mask, other)
        return mask

    def scores(self, q, k):
        c, g = self.c, self.g
        q = c.choose(q, q, g._contrib_div_sqrt_dim(q), g._mul_scalar(q, scalar=0.3))
        scores = g.batch_dot(q, k, transpose_b=True)
        change = self.usually(None, "scale", "negate", "cap", "bias", "twice", "shift", "join")
        if change in ("scale", "negate"):
            return g._mul_scalar(scores, scalar=0.3 if change == "scale" else -0.5)
        if change == "cap":
            return g._mul_scalar(g.tanh(scores), scalar=3)
        if change == "bias":
            distance = g._plus_scalar(g._npi_squeeze(self.terms()["j-i"], axis=1), scalar=3)
            bias = g.take(c.weight(7, self.heads).entry, distance, mode=c.choose("clip", "wrap"))
            return g._npi_add(scores, g.transpose(bias, axes=(0, 3, 1, 2)))
        if change == "twice":
            return g._npi_add(scores, g.batch_dot(g.tanh(q), k, transpose_b=True))
        if change == "shift":  # as relative positions are aligned
            padded = g._npi_pad(scores, pad_width=((0, 0),) * 3 + ((1, 0),), mode="constant")
            return g.slice_like(padded, scores)
        if change == "join":  # as keys from a memory and from the text are
            first = g.slice_axis(k, axis=2, begin=0, end=1)
            parts = g.batch_dot(q, g.tanh(first), transpose_b=True), scores
            return g.slice_like(g.Concat(*parts, dim=3, num_args=2), scores)
        return scores

    def weights(self, scores):
        c, g = self.c, self.g
        attrs = {"temperature": c.choose(None, 3, 0.5), "axis": self.usually(-1, -1, 2)}
        kind = self.usually("length" if self.in_range else "mask", "mask", "fill", "add", None)
        if kind == "mask":
            return g.masked_softmax(scores, self.mask(), **attrs)
        if kind == "length":
            c.lengths.add(self.n_name)
            zeros = g.zeros_like(g.sum(scores, axis=-1))
            n = g._npx_reshape(g.Cast(self.n.entry, dtype="float32"), newshape=(-2, 1, 1))
            limit = g.Cast(g.broadcast_add(n, zeros), dtype="int32")
            return g.softmax(scores, limit, use_length=True, temperature=attrs["temperature"])
        if kind == "fill":
            mask = self.mask()
            filled = g._npi_where_rscalar(mask, scores, scalar=c.choose(-1e18, -3.4e38, -1e4))
            weights = g.softmax(filled, **attrs)
            return c.choose(weights, g._npi_multiply(weights, g.Cast(mask, dtype="float32")))
        if kind == "add":
            scores = g._npi_add(scores, g._npi_where_scalar2(self.mask(), x=0, y=-1e18))
        return g.softmax(scores, **attrs)

    def attend(self, x):
        c, g = self.c, self.g
        memory = x if self.memory == self.x else self.memory
        if memory == x and c.chance(0.7):
            node, _ = g._split_v2(self.dense(x, 3 * UNITS), indices=(), sections=3, axis=-1)
            q, k, v = ((node, n) for n in range(3))
        else:
            q, k, v = self.dense(x), self.dense(memory), self.dense(memory)
        weights = self.weights(self.scores(self.split_heads(q), self.split_heads(k)))
        if self.usually(False, False, True):
            c.outputs.append(Value(weights, (), exact=False))
        weights = self.usually(weights, g.square(weights), g.reverse(weights, axis=3))
        transposed = memory == x and self.usually(False, False, True)
        context = g.batch_dot(weights, self.split_heads(v), transpose_a=transposed)
        context = g.transpose(context, axes=(2, 0, 1, 3) if self.time_first else (0, 2, 1, 3))
        context = g._npx_reshape(context, newshape=(-2, -2, -5))
        if c.chance(0.2):
            return context
        scale, shift = c.weight(UNITS).entry, c.weight(UNITS).entry
        return g.LayerNorm(g.elemwise_add(self.dense(context), x), scale, shift, eps=0.1)

    def head(self, x):
        """What reads the layer's result decides which positions may be skipped."""
        c, g, time = self.c, self.g, int(not self.time_first)
        poolers = "first", "first", "last", "at n", "both ends", "mean", "masked", "convolved"
        kind = c.choose(*[None] * 6, *poolers, "reverse", "longer")
        if kind == "convolved":  # the first position's window reaches the second
            image = g.transpose(x, axes=(1 - time, 2, time))
            weight, window = c.weight(UNITS, UNITS, 3).entry, {"kernel": (3,), "pad": (1,)}
            y = g.Convolution(image, weight, num_filter=UNITS, no_bias=True, **window)
            return g.slice_axis(y, axis=2, begin=0, end=1)
        if kind in ("first", "last"):
            begin, end = (0, 1) if kind == "first" else (-1, None)
            return self.dense(g.slice_axis(x, axis=time, begin=begin, end=end))
        if kind == "at n":  # a gather, at each sequence's first padded position
            return self.dense(g.take(x, self.n.entry, axis=time))
        if kind == "both ends":  # two readers, which want different rows
            ends = (g.slice_axis(x, axis=time, begin=a, end=b) for a, b in ((0, 1), (-1, None)))
            return g.elemwise_add(*ends)
        if kind == "masked":
            terms = self.terms()
            i, n = (g._npi_squeeze(terms[name], axis=1) for name in "in")
            kept = g._npi_less(*(g.transpose(y, axes=(1 - time, time, 2)) for y in (i, n)))
            x = g._npi_where_rscalar(kept, x, scalar=0)
        if kind in ("mean", "masked"):
            return g.mean(x, axis=time)
        if kind == "longer":
            # All of the added position is real, so nothing of this output may be left out.
            extra = g.ones_like(g.slice_axis(x, axis=time, begin=0, end=1))
            longer = g.Concat(x, extra, dim=time, num_args=2)
            c.unpadded.add(longer)
            return longer
        return g.reverse(x, axis=time) if kind == "reverse" else self.dense(x)


def add_attention(c):
    layer = Layer(c)
    x = layer.x
    for _ in range(c.choose(1, 1, 1, 2)):
        x = layer.attend(x)
    c.keep(Value(x, layer.shape("n"), exact=False))
    c.outputs.append(Value(layer.head(x), (), exact=False))
    c.options["skip_padding"] = c.chance(0.5)
