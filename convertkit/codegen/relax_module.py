"""Schedules as a Relax module.

The functions are in Relax's low-level form: they allocate their slots and call kernels with a
destination. Each takes its inputs, then one tuple of all the weights, and returns a tuple.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Container, Sequence

import tvm
from tvm import relax, tirx

from convertkit.codegen.kernel import Kernel
from convertkit.codegen.memory import Slot, plan
from convertkit.codegen.schedule import (
    Choose,
    Launch,
    Measure,
    Repeat,
    Require,
    Schedule,
    Step,
    launches,
    touched,
    written,
)
from convertkit.codegen.tir import Relax, Tir, TvmModule, int64, sequence, size_to_tir
from convertkit.ir import dims
from convertkit.ir.dims import Atom, Dim
from convertkit.ir.program import Check, Function
from convertkit.ir.tensor import Constant, Tensor
from convertkit.runtime.format.manifest import SKIPPING

_NOTHING = relax.TupleType([])
_DONE = relax.ShapeType([])  # the VM cannot return nothing from a function or a branch


def _flat(dtype: str) -> Relax:
    return relax.TensorType(ndim=1, dtype=dtype)


def _external(name: str) -> Relax:
    return relax.ExternFunc(name, relax.FuncType.opaque_func(ret=_NOTHING, purity=False))


def _rounded_up(size: Tir) -> Tir:
    """Rounds up to a power of two: TVM's pool keeps a block of every size ever requested."""
    used_bits = int64(64) - tirx.Cast("int64", tirx.clz(tirx.Max(size, int64(1024)) - int64(1)))
    return int64(1) << used_bits


class _Block:
    """The bindings of one Relax function body."""

    def __init__(
        self, module: ModuleWriter, values: ChainMap[Tensor, Relax], sizes: dict[Atom, Tir]
    ) -> None:
        self.module, self.values, self.sizes = module, values, sizes
        self.bindings: list[Relax] = []

    def bind(self, value: Relax, kind: Relax, name: str = "x") -> Relax:
        variable = relax.Var(name, kind)
        self.bindings.append(relax.VarBinding(variable, value))
        return variable

    def builtin(self, name: str, kind: Relax, *args: Relax) -> Relax:
        return self.bind(
            relax.Call(relax.ExternFunc(f"vm.builtin.{name}"), args, ty_args=[kind]), kind
        )

    def call(self, function: Relax, *args: Relax) -> None:
        self.bind(
            relax.Call(function, args),
            _NOTHING if isinstance(function, relax.ExternFunc) else _DONE,
        )

    def shape(self, shape: Sequence[Dim]) -> Relax:
        return relax.ShapeExpr([size_to_tir(size, self.sizes) for size in shape])

    def body(self, result: Relax = None) -> Relax:
        return relax.SeqExpr(
            [relax.BindingBlock(self.bindings)], relax.ShapeExpr([]) if result is None else result
        )

    def _allocate(self, slot: Slot) -> Relax:
        size = size_to_tir(dims.maximum(slot.size, 1), self.sizes)
        shape = relax.ShapeExpr([size if isinstance(size, tirx.IntImm) else _rounded_up(size)])
        return self.bind(relax.op.builtin.alloc_tensor(shape, slot.dtype, 0), _flat(slot.dtype))

    def run(self, steps: list[Step], results: Container[Tensor] = ()) -> None:
        slots = plan(steps, self.values, results)
        memory: dict[Slot, Relax] = {}
        for step in steps:
            for tensor in written(step):
                if tensor not in self.values:
                    if slots[tensor] not in memory:
                        memory[slots[tensor]] = self._allocate(slots[tensor])
                    self.values[tensor] = memory[slots[tensor]]
            self._step(step)

    def _step(self, step: Step) -> None:
        match step:
            case Launch():
                arrays = (self.values[tensor] for tensor in touched(step))
                sizes = (
                    self.sizes[x] if x in self.sizes or x.value is None else int64(x.value)
                    for x in step.kernel.symbols
                )
                self.call(_external(step.kernel.name), *arrays, *sizes)
            case Measure():
                self._measure(step)
            case Repeat():
                function = self.module.loop(step, list(self.sizes))
                span = [int64(0), size_to_tir(step.loop.count, self.sizes), *self.sizes.values()]
                self.call(function, relax.ShapeExpr(span), *map(self.values.get, step.shared))
            case Choose():
                then, otherwise = self.child(), self.child()
                then.run(step.then)
                otherwise.run(step.otherwise)
                self.only_if(self.first_element(step.condition), then, otherwise)
            case Require():
                self.call(self.module.checks(step.checks, list(self.sizes)), *self.sizes.values())

    def first_element(self, tensor: Tensor) -> Relax:
        kind = relax.TensorType([1], tensor.dtype)
        return self.builtin("reshape", kind, self.values[tensor], relax.ShapeExpr([1]))

    def _measure(self, step: Measure) -> None:
        shape = self.builtin(
            "tensor_to_shape", relax.ShapeType(ndim=1), self.first_element(step.source)
        )
        self.sizes[step.symbol] = tirx.Var("count", "int64")
        kind = relax.ShapeType([self.sizes[step.symbol]])
        self.bindings.append(relax.MatchCast(relax.Var("x", kind), shape, kind))

    def only_if(self, condition: Relax, then: _Block, otherwise: _Block | None = None) -> None:
        self.bind(relax.If(condition, then.body(), (otherwise or self.child()).body()), _DONE)

    def child(self) -> _Block:
        return _Block(self.module, self.values.new_child(), dict(self.sizes))


class ModuleWriter:
    def __init__(self, functions: Sequence[Function]) -> None:
        self._definitions: dict[Relax, Relax] = {}
        self.schedules = {function.name: Schedule(function) for function in functions}
        steps = [step for schedule in self.schedules.values() for step in schedule.steps]
        self.launches = list(launches(steps))
        self.kernels = {launch.kernel.name: launch.kernel for launch in reversed(self.launches)}
        used = dict.fromkeys(tensor for step in steps for tensor in touched(step))
        self.weights = [tensor for tensor in used if isinstance(tensor.op, Constant)]
        self._functions = functions
        # Whether the launches depend on the inputs' shapes alone, and not on their values. An
        # encoder runs once for many steps, and is never replayed.
        self.is_straight_line = not any(
            isinstance(step, Measure | Repeat | Choose)
            for name, schedule in self.schedules.items()
            if name != "encode"
            for step in schedule.steps
        )

    def _declare(self, name: str, kind: Relax) -> Relax:
        variable = tvm.ir.GlobalVar(name)
        relax.expr._update_type(variable, kind)
        return variable

    def _define(self, name: str, function: Tir) -> Relax:
        self._definitions[tvm.ir.GlobalVar(name)] = function.with_attr("global_symbol", name)
        return _external(name)

    def checks(self, checks: Sequence[Check], symbols: Sequence[Atom]) -> Relax:
        sizes = {symbol: tirx.Var("size", "int64") for symbol in symbols}
        text = tvm.ir.StringImm
        asserts = [
            tirx.AssertStmt(
                size_to_tir(check.slack, sizes) >= 0, text("ValueError"), [text(check.message)]
            )
            for check in checks
        ]
        function = tirx.PrimFunc(list(sizes.values()), sequence(asserts)).with_attr(
            "tirx.is_host_func", True
        )
        return self._define(f"check_{len(self._definitions)}", function)

    def loop(self, step: Repeat, symbols: Sequence[Atom]) -> Relax:
        """A loop as a recursive Relax function. Halving the range keeps the depth logarithmic."""
        lo, hi = tirx.Var("lo", "int64"), tirx.Var("hi", "int64")
        sizes = {symbol: tirx.Var("size", "int64") for symbol in symbols}
        span = relax.Var("span", relax.ShapeType([lo, hi, *sizes.values()]))
        values = {tensor: relax.Var("x", _flat(tensor.dtype)) for tensor in step.shared}
        parameters = [span, *values.values()]
        kind = relax.FuncType([parameter.ty for parameter in parameters], _DONE, purity=False)
        itself = self._declare(f"loop_{step.loop.step.serial}_{len(self._definitions)}", kind)

        whole = _Block(self, ChainMap(values), sizes)
        once, halves, some = whole.child(), whole.child(), whole.child()
        once.sizes[step.loop.step] = lo
        once.run(step.body)
        for ends in ((lo, (lo + hi) // 2), ((lo + hi) // 2, hi)):
            halves.call(itself, relax.ShapeExpr([*ends, *sizes.values()]), *values.values())
        some.only_if(hi - lo > 1, halves, once)
        if step.loop.condition is None:
            whole.only_if(hi > lo, some)
        else:
            tested = whole.child()
            tested.only_if(tested.first_element(step.loop.condition), some)
            whole.only_if(hi > lo, tested)
        self._definitions[itself] = relax.Function(parameters, whole.body(), _DONE, is_pure=False)
        return itself

    def _release(self) -> Relax:
        """A function that does nothing.

        The VM keeps what it last returned until any function returns again. Calling this one first
        frees the results of the call before, so that two sets of them are never held at once.
        """
        itself = self._declare("release_last_results", relax.FuncType([], _DONE, purity=False))
        nothing = _Block(self, ChainMap(), {}).body()
        self._definitions[itself] = relax.Function([], nothing, _DONE, is_pure=False)
        return itself

    def _entry(self, name: str, function: Function, release: Relax, fixed: dict[Atom, Tir]) -> None:
        """Defines `function` under this name, with `fixed` in place of some symbols' values."""
        schedule = self.schedules[function.name]
        sizes: dict[Atom, Tir] = {
            s: tirx.Var("size", "int64") for tensor in function.inputs for s in tensor.symbols()
        }
        block = _Block(self, ChainMap(), sizes | fixed)
        block.bind(relax.Call(release, []), _DONE, "released")
        parameters = [
            relax.Var("x", relax.TensorType(block.shape(x.shape), x.dtype)) for x in function.inputs
        ]
        for tensor, parameter in zip(function.inputs, parameters, strict=True):
            block.values[tensor] = block.builtin(
                "reshape", _flat(tensor.dtype), parameter, block.shape([tensor.count])
            )
        weights = relax.Var("weights", relax.ObjectType())
        used = {tensor for step in schedule.steps for tensor in touched(step)}
        for number, tensor in enumerate(self.weights):
            if tensor in used:
                block.values[tensor] = block.builtin(
                    "tuple_getitem", _flat(tensor.dtype), weights, int64(number)
                )
        block.run(schedule.steps, {held for _, held in schedule.outputs})
        kinds = [relax.TensorType(ndim=x.ndim, dtype=x.dtype) for x in function.outputs]
        results = [
            block.builtin("reshape", kind, block.values[held], block.shape(output.shape))
            for kind, (output, held) in zip(kinds, schedule.outputs, strict=True)
        ]
        entry = relax.Function(
            [*parameters, weights],
            block.body(relax.Tuple(results)),
            relax.TupleType(kinds),
            is_pure=False,
        )
        self._definitions[tvm.ir.GlobalVar(name)] = entry.with_attr("global_symbol", name)

    def module(self, generate: Callable[[Kernel], Tir]) -> TvmModule:
        self._definitions = {}
        for name, kernel in self.kernels.items():
            self._define(name, generate(kernel))
        release = self._release()
        for function in self._functions:
            self._entry(function.name, function, release, {})
            if function.skip_switch:
                self._entry(SKIPPING, function, release, {function.skip_switch: int64(1)})
        return relax.transform.Normalize()(tvm.IRModule(self._definitions))
