"""A kernel's key tells apart all that differs in its code, and nothing else."""

from convertkit.codegen.kernel import Kernel
from convertkit.ir import build, expr
from convertkit.ir.dims import Axis, Symbol
from convertkit.ir.tensor import Map, Tensor
from tests.programs import placeholder


def key(function, name="x", size=None, dtype="float32"):
    x, y = (placeholder(name, (size or Symbol("n")).dim, dtype=dtype) for _ in range(2))
    y.shape = x.shape
    return Kernel(build.elementwise(function, x, y)).key


def test_names_do_not_count():
    assert key(lambda a, b: a - b) == key(lambda a, b: a - b, "other", Symbol("seq"))


def test_the_order_in_which_axes_were_made_does_not_count():
    x = placeholder("x", 40)

    def window(i, j):
        return Kernel(Tensor([4, 5], "float32", Map((i, j), x[i.dim + j.dim]))).key

    early, late = Axis(5), Axis(4)
    assert window(late, early) == window(Axis(4), Axis(5))


def test_whatever_changes_the_code_counts():
    keys = [
        key(lambda a, b: a - b),
        key(lambda a, b: a - a),
        key(lambda a, b: a - b, dtype="float64"),
        key(lambda a, b: a - b, size=Symbol("n", 0, 100)),
        key(lambda a, b: a - b, size=Symbol("n", 1, 100)),
        key(lambda a, b: a - b - a),
        key(lambda a, b: a - (b - a)),
        key(lambda a, b: a - 0.0),
        key(lambda a, b: a - -0.0),
        key(lambda a, b: a - 1.0),
        key(lambda a, b: a - (1 + 2**-23)),
        key(lambda a, b: expr.select(a < b, a, b)),
        key(lambda a, b: expr.branch(a < b, a, b)),
        key(lambda a, b: expr.cast(a, "int32")),
        key(lambda a, b: expr.reinterpret(a, "int32")),
    ]
    assert len(set(keys)) == len(keys)
