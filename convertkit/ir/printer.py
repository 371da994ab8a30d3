"""Functions and tensors as text. docs/architecture.md explains how to read it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from convertkit.ir import dims
from convertkit.ir.dims import Symbol
from convertkit.ir.notation import Names, Notation
from convertkit.ir.program import Function
from convertkit.ir.regions import Regions
from convertkit.ir.tensor import (
    Attention,
    Constant,
    If,
    Input,
    Loop,
    Map,
    MultiMap,
    Result,
    Scan,
    Softmax,
    Tensor,
    TopK,
)


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _attention(op: Attention, write: Notation) -> tuple[str, list[str]]:
    return f"attention({write.axes(*op.outer)})", [
        f"for queries {write.axes(op.i)} and keys {write.axes(op.j)}",
        f"with key features {write.axes(op.d)} and value features {write.axes(op.e)}",
        f"query = {write.expr(op.query)}",
        f"key = {write.expr(op.key)}",
        f"value = {write.expr(op.value)}",
        f"score = {write.expr(op.score)}",
        f"mask = {write.expr(op.mask)}" + ("" if op.masked else ", and no key is left out"),
        f"gate = {write.expr(op.gate)}",
        f"keys below {write.dim(op.limit)}, queries below {write.dim(op.queries)}",
        f"stored at {write.dims(op.place)}",
    ]


def _operation(tensor: Tensor, write: Notation) -> tuple[str, list[str]]:
    """The rest of a definition's first line, and the lines below it."""
    match op := tensor.op:
        case Input():
            return "input", []
        case Constant():
            return "constant", []
        case Result():
            return f"result {op.position} of {write.names.tensor(op.owner)}", []
        case Map():
            head, body = f"map({write.axes(*op.axes)})", write.expr(op.body)
            return head, [body] if op.place is None else [body, f"stored at {write.dims(op.place)}"]
        case Softmax():
            head = f"softmax({write.axes(*op.axes)}) over {write.dim(op.over.dim)}"
            mask = "length mask" if op.by_length else "mask"
            return head, [f"score = {write.expr(op.score)}", f"{mask} = {write.expr(op.mask)}"]
        case TopK():
            order = "descending" if op.descending else "ascending"
            return f"top_k({write.axes(*op.rows, op.over)}) {order}", [write.expr(op.key)]
        case Scan():
            return f"scan({write.axes(*op.rows, op.over)})", [write.expr(op.body)]
        case Attention():
            return _attention(op, write)
    raise TypeError(f"{type(op).__name__} has no definition of its own")


def definition(tensor: Tensor, names: Names) -> list[str]:
    name = names.tensor(tensor)
    if not isinstance(tensor.op, MultiMap):
        return _definition(name, tensor, names)
    results = (_definition(f"result {n}", x, names) for n, x in enumerate(tensor.op.results))
    return [f"{name} = maps:", *_indented(line for lines in results for line in lines)]


def _updates(tensor: Tensor, names: Names) -> Iterator[str]:
    """What is updated in place. A kernel's text leaves this out, since its code is the same."""
    match tensor.op:
        case Map(into=Tensor() as into):
            yield f"updates {names.tensor(into)} in place"
        case MultiMap(results=results):
            for number, result in enumerate(results):
                yield from (f"result {number} {line}" for line in _updates(result, names))


def _definition(name: str, tensor: Tensor, names: Names) -> list[str]:
    write = Notation(names, tensor.op.parts())
    kind = write.type(tensor)
    head, lines = _operation(tensor, write)
    shared = (f"where {line}" for line in write.shared)
    return [f"{name}: {kind} = {head}", *_indented([*lines, *shared])]


def _bounds(symbol: Symbol, names: Names) -> str:
    write = Notation(names)
    return f"{names.symbol(symbol)} in {write.dim(symbol.lo)}..{write.dim(symbol.hi)}"


def _declarations(names: Names, tensors: int, symbols: int) -> Iterator[str]:
    """Declares the named tensors and symbols, after skipping this many of each.

    A declaration can name further symbols, which are then declared too.
    """
    while tensors < len(names.tensors) or symbols < len(names.symbols):
        for read in list(names.tensors)[tensors:]:
            yield f"{names.tensor(read)}: {Notation(names).type(read)}"
            tensors += 1
        for symbol in list(names.symbols)[symbols:]:
            yield _bounds(symbol, names)
            symbols += 1


def standalone(tensor: Tensor) -> tuple[str, list[Tensor], list[Symbol]]:
    """A definition with numbers for names, and the tensors and symbols that the numbers mean.

    The text says all that a kernel depends on, so equal texts get equal code.
    """
    names = Names(anonymous=True)
    lines = [*definition(tensor, names), *_declarations(names, tensors=1, symbols=0)]
    return "\n".join(lines), list(names.tensors)[1:], list(names.symbols)


def _loop_lines(op: Loop, names: Names, body: Iterable[str]) -> Iterator[str]:
    write, name = Notation(names), names.tensor
    kind = "fused loop" if op.fused else "loop"
    head = f"{kind}({names.symbol(op.step)} < {write.dim(op.count)})"
    yield f"{head} while {name(op.condition)}:" if op.condition else f"{head}:"
    for state, start in zip(op.states, op.initial, strict=True):
        yield f"  {name(state)}: {write.type(state)} = state from {name(start)}"
    yield from _indented(body)
    if op.emits:
        yield f"  emit {', '.join(map(name, op.emits))}"
    yield f"  continue with {', '.join(map(name, op.updates)) or 'nothing'}"


def standalone_loop(op: Loop, body: Sequence[Tensor]) -> tuple[str, list[Tensor], list[Symbol]]:
    """Like `standalone`, for a whole loop. The lists hold what comes from outside it."""
    names = Names(anonymous=True)
    own = [*op.states, *body]
    for tensor in own:
        names.tensor(tensor)
    definitions = (line for tensor in body for line in definition(tensor, names))
    lines = [*_loop_lines(op, names, definitions), *_declarations(names, len(own), symbols=1)]
    return "\n".join(lines), list(names.tensors)[len(own) :], list(names.symbols)[1:]


class _Listing:
    def __init__(self, function: Function) -> None:
        self.function, self.names, self.regions = function, Names(), Regions(function)
        self.done = set(function.inputs)
        self.measured = function.measured()

    def _list(self, tensors: Iterable[Tensor]) -> str:
        return ", ".join(map(self.names.tensor, tensors))

    def _block(self, results: Sequence[Tensor]) -> Iterator[str]:
        for tensor in self.regions.block(results, self.done):
            self.done.add(tensor)
            if isinstance(tensor.op, Loop):
                yield from self._loop(tensor, tensor.op)
            elif isinstance(tensor.op, If):
                yield from self._conditional(tensor, tensor.op)
            else:
                yield from definition(tensor, self.names)
            yield from _indented(_updates(tensor, self.names))
            for passed in (x for x in tensor.symbols() if x.value is not None):
                yield f"  called with {self.names.symbol(passed)} = {passed.value}"
            if symbol := self.measured.get(tensor):
                yield f"size {_bounds(symbol, self.names)} = {self.names.tensor(tensor)}[0]"

    def _loop(self, tensor: Tensor, op: Loop) -> Iterator[str]:
        name = self.names.tensor(tensor)
        self.done.update(op.states)
        head, *lines = _loop_lines(op, self.names, self._block([*op.emits, *op.updates]))
        yield f"{name} = {head}"
        yield from lines

    def _conditional(self, tensor: Tensor, op: If) -> Iterator[str]:
        head = f"{self.names.tensor(tensor)} = if {self.names.tensor(op.condition)}:"
        for title, results in ((head, op.then), ("else:", op.otherwise)):
            yield title
            yield from _indented(self._block(results))
            yield f"  yield {self._list(results)}"

    def lines(self) -> Iterator[str]:
        function, names = self.function, self.names
        inputs = (f"{names.tensor(x)}: {Notation(names).type(x)}" for x in function.inputs)
        yield f"function {function.name}({', '.join(inputs)}):"
        bounded = [x for x in names.symbols if (x.lo, x.hi) != (0, dims.MAX_SIZE)]
        yield from (f"  size {_bounds(symbol, names)}" for symbol in bounded)
        yield from _indented(self._block(function.roots()))
        for check in function.checks:
            yield f"  check {Notation(names).inequality(check.slack, '<=')}, or {check.message!r}"
        yield f"  return {self._list(function.outputs)}"


def function_text(function: Function) -> str:
    return "\n".join(_Listing(function).lines()) + "\n"
