"""Small functions of the tensor language, to print, verify and rewrite without compiling."""

from convertkit.graph.specs import parse_inputs
from convertkit.graph.symbol import parse_graph
from convertkit.importer.walker import import_graph
from convertkit.ir.dims import Symbol
from convertkit.ir.program import Function
from convertkit.ir.tensor import Input, Tensor, constant


def placeholder(name, *shape, dtype="float32"):
    return Tensor(shape, dtype, Input(), name)


def imported(g):
    """A test graph as the converters write it, before any pass."""
    sizes, inputs = {}, []
    for given in parse_inputs(g.specs):
        shape = [
            x if isinstance(x, int) else sizes.setdefault(x, Symbol(x).dim) for x in given.shape
        ]
        inputs.append(placeholder(given.name, *shape, dtype=given.dtype))
    variables = {name: constant(array, name) for name, array in g.weights.items()}
    variables |= {x.name: x for x in inputs}
    return Function("main", inputs, *import_graph(parse_graph(g.document()), variables))
