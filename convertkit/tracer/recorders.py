"""Records the operators that imperative code runs, as a symbol. Each MXNet has its own way."""

from __future__ import annotations

import contextlib
import ctypes
import json
import traceback
from pathlib import Path
from typing import Any, Iterator
from unittest import mock

import mxnet as mx

from .exports import Rejected

Array = Any
_SHAPE = mx.np.ndarray.shape
_NOT_THE_USERS = (str(Path(mx.__file__).parent), str(Path(__file__).parent), "<")


def current_line() -> str:
    """The innermost line of model code that is running."""
    frames = (x for x in traceback.extract_stack() if not x.filename.startswith(_NOT_THE_USERS))
    frame = list(frames)[-1]
    return f"{frame.filename}, line {frame.lineno}, `{frame.line}`"


class Recorder:
    def __init__(self, inputs: dict[str, Array], parameters: dict[str, Any]) -> None:
        self.inputs = inputs
        self.weights = {name: parameter.data() for name, parameter in parameters.items()}
        self.names: dict[str, str] = {}  # for variables that MXNet names in its own way
        self.refusal: Rejected | None = None  # kept, since the model's code might catch it

    def refuse(self, problem: str, line: str | None = None) -> Rejected:
        self.refusal = Rejected(f"{line or current_line()} cannot be traced: {problem}")
        return self.refusal

    def constant(self, array: Array) -> str:
        name = f"constant{len(self.weights)}"
        self.weights[name] = array
        return name

    def recording(self, block: Any) -> contextlib.AbstractContextManager[None]:
        raise NotImplementedError

    def depends_on_inputs(self, array: Array) -> bool:
        raise NotImplementedError

    def symbol(self, outputs: list[Array]) -> Any:
        raise NotImplementedError


class _ShapeOf(tuple):
    """A shape that remembers its array, so that `ones(x.shape)` is traced as `ones_like(x)`."""

    array: Array


def _remembered_shape(array: Array) -> _ShapeOf:
    shape = _ShapeOf(_SHAPE.fget(array))
    shape.array = array
    return shape


def _filled_like(fill: Any, like: Any) -> Any:
    def filled(shape: Any, dtype: Any = None, *arguments: Any, **options: Any) -> Array:
        if isinstance(shape, _ShapeOf):
            return like(shape.array).astype(dtype or "float32")
        return fill(shape, dtype, *arguments, **options)

    return filled


class DeferredCompute(Recorder):
    """Traces with MXNet 2.0's deferred compute, which needs a variable for each leaf array."""

    def __init__(self, inputs: dict[str, Array], parameters: dict[str, Any]) -> None:
        super().__init__(inputs, parameters)
        self.names = {parameter.var().name: name for name, parameter in parameters.items()}
        self.deferred = mx._deferred_compute

    def _declare(self, array: Array, name: str) -> None:
        variable = mx.sym.var(name)  # set_variable itself keeps no reference while it works
        self.deferred.set_variable(array, variable)

    def _as_constant(self, make: Any) -> Any:
        def made(source: Any, *arguments: Any, **options: Any) -> Array:
            if isinstance(source, mx.nd.NDArray):
                dtype = options.get("dtype", source.dtype)
                return source.astype(dtype)
            with self.deferred.context(False):
                array = make(source, *arguments, **options)
            self._declare(array, self.constant(array))
            return array

        return made

    @contextlib.contextmanager
    def recording(self, block: Any) -> Iterator[None]:
        held: dict[int, Array] = {}
        block.apply(
            lambda child: held.update(
                {id(x): x for x in vars(child).values() if isinstance(x, mx.nd.NDArray)}
            )
        )
        for name, array in self.inputs.items():
            self._declare(array, name)
        for array in held.values():
            self._declare(array, self.constant(array))
        with contextlib.ExitStack() as stack:
            for module in (mx.np, mx.nd):
                stack.enter_context(
                    mock.patch.object(module, "array", self._as_constant(module.array))
                )
            fills = {
                name: _filled_like(getattr(mx.np, name), getattr(mx.np, f"{name}_like"))
                for name in ("zeros", "ones")
            }
            stack.enter_context(mock.patch.multiple(mx.np, **fills))
            stack.enter_context(
                mock.patch.object(mx.np.ndarray, "shape", property(_remembered_shape))
            )
            stack.enter_context(self.deferred.context())
            yield

    def depends_on_inputs(self, array: Array) -> bool:
        try:
            return not self.inputs.keys().isdisjoint(self.symbol([array]).list_inputs())
        except (mx.MXNetError, ValueError):  # no recorded operator made it
            return False

    def symbol(self, outputs: list[Array]) -> Any:
        return self.deferred.get_symbol(outputs)


class Invocations(Recorder):
    """MXNet 1.x sends each imperative operator through one function, which this listens to."""

    def __init__(self, inputs: dict[str, Array], parameters: dict[str, Any]) -> None:
        super().__init__(inputs, parameters)
        self.nodes: list[dict[str, Any]] = []
        self.from_inputs: set[int] = set(range(len(inputs)))
        # By id. Each value holds its array too, so that the id is not reused.
        self.entries: dict[int, tuple[Array, list[int]]] = {}
        self.unexplained: dict[int, tuple[Array, str]] = {}  # views, with the line that made each
        for name, array in {**inputs, **self.weights}.items():
            self._add("null", name, {}, [], [array])

    def _add(self, op: str, name: str, attrs: Any, inputs: Any, outputs: list[Array]) -> None:
        number = len(self.nodes)
        self.nodes.append({"op": op, "name": name, "attrs": attrs, "inputs": inputs})
        self.entries.update({id(x): (x, [number, n, 0]) for n, x in enumerate(outputs)})
        if any(entry[0] in self.from_inputs for entry in inputs):
            self.from_inputs.add(number)

    def _entry(self, array: Array) -> list[int]:
        if id(array) not in self.entries:
            if id(array) in self.unexplained:
                problem = "it makes an array by no operator that MXNet can export"
                raise self.refuse(problem, self.unexplained[id(array)][1])
            self._add("null", self.constant(array), {}, [], [array])
        return self.entries[id(array)][1]

    def _record(self, handle: int, entries: Any, attrs: dict[str, str], result: Any) -> None:
        text = ctypes.c_char_p()
        mx.base._LIB.MXSymbolGetAtomicSymbolName(ctypes.c_void_p(handle), ctypes.byref(text))
        op = mx.base.py_str(text.value)
        kinds = mx.operator.get_operator_arguments(op).types
        if op != "Custom" and any(
            kind.endswith("Symbol[]") or kind == "NDArray[]" for kind in kinds
        ):
            attrs.setdefault("num_args", str(len(entries)))
        outputs = list(result) if isinstance(result, (list, tuple)) else [result]
        self._add(op, f"{op.strip('_').lower()}{len(self.nodes)}", attrs, entries, outputs)

    @contextlib.contextmanager
    def recording(self, block: Any) -> Iterator[None]:
        kind, register = mx.nd.NDArray, mx.ndarray.register
        invoke, create, fill = register._imperative_invoke, kind.__init__, kind._sync_copyfrom

        def invoked(handle: int, arrays: Any, keys: Any, values: Any, *others: Any) -> Any:
            entries = [self._entry(array) for array in arrays]
            result = invoke(handle, arrays, keys, values, *others)
            self._record(handle, entries, dict(zip(keys, map(str, values))), result)
            return result

        def created(array: Array, *arguments: Any, **options: Any) -> None:
            create(array, *arguments, **options)
            self.unexplained[id(array)] = array, current_line()

        def filled(array: Array, values: Any) -> None:
            fill(array, values)
            self._add("null", self.constant(array), {}, [], [array])

        with mock.patch.object(register, "_imperative_invoke", invoked):  # noqa: SIM117
            with mock.patch.multiple(kind, __init__=created, _sync_copyfrom=filled):
                yield

    def depends_on_inputs(self, array: Array) -> bool:
        return self._entry(array)[0] in self.from_inputs

    def symbol(self, outputs: list[Array]) -> Any:
        heads = [self._entry(array) for array in outputs]
        variables = [n for n, node in enumerate(self.nodes) if node["op"] == "null"]
        attrs = {"mxnet_version": ["int", 10901], "is_np_shape": ["int", int(mx.is_np_shape())]}
        graph = {"nodes": self.nodes, "arg_nodes": variables, "heads": heads, "attrs": attrs}
        return mx.sym.load_json(json.dumps(graph))
