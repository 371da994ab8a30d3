"""Each pass on a small program, before and after."""

import inspect

import numpy as np

from convertkit import passes
from convertkit.backends import cpu
from convertkit.ir.nodes import Binary, Const, Expr
from convertkit.ir.printer import function_text
from convertkit.ir.program import Function
from convertkit.ir.rewrite import Rewriter
from convertkit.ir.verifier import verify
from convertkit.passes.constants import fold_constants
from convertkit.passes.packing import WeightFormat
from tests.conftest import example_code
from tests.graphs import Graph
from tests.programs import imported


def check(name, g, before, after, weights=WeightFormat(16), **options):  # noqa: B008
    """The lines that the pass removes from the program, and those that it adds."""
    function = imported(g)
    texts = [function_text(function)]

    def record(_):
        verify(function)
        texts.append(function_text(function))

    passes.optimize([function], cpu.PASSES, passes.Options(weights, 512, **options), record)
    position = [each.name for each in cpu.PASSES].index(name)
    old, new = (text.splitlines() for text in texts[position : position + 2])
    for lines, others, expected in ((old, new, before), (new, old, after)):
        changed = [line.strip() for line in lines if line not in others]
        assert changed == [line.strip() for line in inspect.cleandoc(expected).splitlines()]


def test_fold_constants():
    g = Graph()
    twice = g._mul_scalar(g.weight(4), scalar=2, name="twice")
    g.returning(g.elemwise_add(g.input(g.normal(4), name="x"), twice, name="y"))
    before = """
        %w0: float32[4] = constant
        %twice: float32[4] = map(i < 4)
          %w0[i] * 2.0"""
    check("fold_constants", g, before, "%twice: float32[4] = constant")


def test_fold_constants_quantizes_a_weight_as_the_kernels_would():
    g = Graph()
    weight = g.weight(4, 6)
    codes = g._contrib_intgemm_prepare_data(weight, g._contrib_intgemm_maxabsolute(weight))
    ties = g.weight(4)
    g.weights["w1"] = np.float32([0.5, -2.5, 0.49999997, np.inf])
    g.returning(g._contrib_quantize_v2(weight, min_calib_range=-0.3, max_calib_range=0.2))
    g.returning(g._contrib_intgemm_maxabsolute(weight), g.round(ties))
    function = imported(g)
    fold_constants(function, passes.Options(WeightFormat(16), 512, False))
    assert "map(" not in function_text(function)
    g.returning(codes, g.relu(g.input(g.normal(1)))).check()


def test_fuse_attention():
    g = Graph()
    q, k, v = (g.input(g.normal(2, 5, 8), "b,n,8", name) for name in "qkv")
    scores = g.batch_dot(q, k, transpose_b=True, name="scores")
    g.returning(g.batch_dot(g.softmax(scores, name="weights"), v, name="y"))
    before = """
        %scores: float32[b, n, n] = map(i < b, j < n, k < n)
          sum(l < 8: %q[i, j, l] * %k[i, k, l])
        %weights: float32[b, n, n] = softmax(i < b, j < n, k < n) over k
          score = %scores[i, j, k]
          length mask = true
        %y: float32[b, n, 8] = map(i < b, j < n, k < 8)
          sum(l < n: %weights[i, j, l] * %v[i, l, k])
        return %y"""
    after = """
        %y: float32[b, n, 8] = attention(i < b)
          for queries j < n and keys k < n
          with key features l < 8 and value features p < 8
          query = %q[i, j, l]
          key = %k[i, k, l]
          value = %v[i, k, p]
          score = product
          mask = true, and no key is left out
          gate = float32(1.0)
          keys below n, queries below n
          stored at [i, j, p]
        %y.1: float32[b, n, 8] = map(i < b, j < n, k < 8)
          %y[i, j, k]
        return %y.1"""
    check("fuse_attention", g, before, after)


def test_expand_softmax():
    g = Graph()
    g.returning(g.softmax(g.input(g.normal(5), "n", "x"), name="y"))
    before = """
        %y: float32[n] = softmax(i < n) over i
          score = %x[i]
          length mask = true"""
    after = """
        %y: float32[n] = map(i < n)
          exp(%x[i] - max(j < n: %x[j])) * (1.0 / sum(k < n: exp(%x[k] - max(j < n: %x[j]))))"""
    check("expand_softmax", g, before, after)


def test_pack_dense_layers():
    g = Graph()
    x = g.input(g.normal(2, 8), "n,8", "x")
    g.returning(g.FullyConnected(x, g.weight(20, 8), num_hidden=20, no_bias=True, name="y"))
    before = """
        %w0: float32[20, 8] = constant
          sum(k < 8: %x[i, k] * %w0[j, k])"""
    after = """
        %w0: float32[2, 8, 16] = constant
          dot<float32>(k < 8: %x[i, k], %w0 column j)"""
    check("pack_dense_layers", g, before, after)
    after = """
        %w0: int8[2, 8, 16] = constant
        %w0.scales: float32[20] = constant
          dot<float32>(k < 8: %x[i, k], %w0 column j) * %w0.scales[j]"""
    check("pack_dense_layers", g, before, after, WeightFormat(16, "int8"))


def test_fuse_elementwise():
    g = Graph()
    total = g.sum(g.input(g.normal(2, 8), "n,8", "x"), axis=1, name="total")
    g.returning(g.tanh(g._plus_scalar(total, scalar=1, name="more"), name="y"))
    before = """
        %total: float32[n] = map(i < n)
          sum(j < 8: %x[i, j])
        %more: float32[n] = map(i < n)
          %total[i] + 1.0
          tanh(%more[i])"""
    check("fuse_elementwise", g, before, "tanh(sum(j < 8: %x[i, j]) + 1.0)")


def test_pack_tokens():
    g = Graph()
    x, lengths = g.input(g.normal(2, 5, 8), "b,n,8", "x"), g.input(np.int32([3, 5]), "b", "v")
    each = g.broadcast_like(g.expand_dims(lengths, axis=1), x, lhs_axes=(1,), rhs_axes=(1,))
    weights = g.softmax(g.batch_dot(x, x, transpose_b=True), each, use_length=True)
    g.returning(g.tanh(g.batch_dot(weights, x, name="context"), name="y"))

    # A length of 0 or less counts as the whole sequence.
    given = "index(%v[i - 1])"
    computed = f"min(max(index(select(0 < {given}, int64({given}), int64(n))), 0), n)"
    start = "min(max(index(%starts[i]), 0), b*n - n)"
    length = "min(max(index(%starts[i + 1]) - index(%starts[i]), 0), n)"
    from_end = "b*n + index(%starts[i + 1]) - i*n - j - 1"
    row = f"select(j < {length}, int64(j + {start}), int64({from_end}))"

    def origin(row):
        sequence, position = (f"max(index(%origins[{row}, {n}]), 0)" for n in range(2))
        return f"min({sequence}, b - 1), min({position}, n - 1)"

    before = """
        %context: float32[b, n, 8] = attention(i < b)
          keys below min(n, max(index(%v[i]), 0)), queries below n
          stored at [i, j, p]
        %y: float32[b, n, 8] = map(i < b, j < n, k < 8)
          tanh(%context[i, j, k])"""
    after = f"""
        %starts: int32[b + 1] = scan(i < b + 1)
          branch(0 < i, int32({computed}), 0)
        %context: float32[b*n, 8] = attention(i < b)
          keys below min(n, max(index(%v[i]), 0)), queries below {length}
          stored at [j + {start}, p]
        %origins: int32[b*n, 2] = map(i < b, j < n, k < 2)
          select(k < 1, int32(i), int32(j))
          stored at [min(max(index({row}), 0), b*n - 1), k]
        %5: int64[1] = map(i < 1)
          int64(%starts[b])
        size count in 0..b*n = %5[0]
        %6: float32[b, n, 8] = map(i < b*n - count, j < 8)
          float32(0.0)
          stored at [{origin("count + i")}, j]
        %y: float32[b, n, 8] = map(i < count, j < 8)
          tanh(%context[i, j])
          stored at [{origin("i")}, j]
          updates %6 in place"""
    check("pack_tokens", g, before, after, skip_padding=True)
    check("pack_tokens", g, "", "")


def test_parameterize_offsets(monkeypatch):
    g = Graph()
    x = g.input(g.normal(3, 4), name="x")
    node, _ = g.SliceChannel(x, axis=0, num_outputs=3, squeeze_axis=True)
    g.returning(g.tanh((node, 1)), g.tanh((node, 2)))
    check("parameterize_offsets", g, "", "")
    monkeypatch.setattr("convertkit.passes.offsets._FEWEST_VARIANTS", 2)
    before = """
        tanh(%x[1, i])
        tanh(%x[2, i])"""
    after = """
        tanh(%x[offset, i])
        called with offset = 1
        tanh(%x[offset.1, i])
        called with offset.1 = 2"""
    check("parameterize_offsets", g, before, after)


def test_the_pass_that_the_docs_add(monkeypatch):
    names = {x.__name__: x for x in (Binary, Const, Expr, Function, passes.Options, Rewriter)}
    exec(example_code("def drop_double_negation"), names)
    added = passes.on_each(names["drop_double_negation"])
    monkeypatch.setattr(cpu, "PASSES", (*cpu.PASSES, added))
    g = Graph()
    g.returning(g.tanh(g.negative(g.negative(g.input(g.normal(3), name="x")))))
    check("drop_double_negation", g, "tanh(%x[i] * -1.0 * -1.0)", "tanh(%x[i])")
