"""Traces a `gluon.Block` that is not hybrid, by running its `forward` once under a recorder.

Python's loops and branches are unrolled for the example's sizes. Code that reads a value which
depends on the inputs is refused, since the graph would hold only the example's.
"""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any, Iterator
from unittest import mock

import mxnet as mx

from .exports import Rejected, initialised, leaves, save_symbol
from .recorders import Array, DeferredCompute, Invocations, Recorder

_NDArray = mx.nd.NDArray


def _reshape(array: Array, *shape: Any, **options: Any) -> Array:
    """Replaces `NDArray.reshape`, which fixes the sizes, by the operator, which keeps 0 and -1."""
    wanted = options.pop("shape", shape)
    if shape and isinstance(shape[0], (list, tuple)):
        wanted = shape[0]
    return mx.nd.reshape(array, shape=tuple(wanted), **options)


def _sliced(array: Array, keys: tuple[int | slice, ...]) -> Array:
    """Basic indexing, by operators that leave the other axes' sizes open."""
    ranges = []
    for key, size in zip(keys, array.shape):
        if isinstance(key, int) and not -size <= key < size:
            raise IndexError(f"the index {key} is outside an axis of {size}")
        ranges.append(key if isinstance(key, slice) else slice(key, key + 1 or None))
    begin, end, step = zip(*((x.start, x.stop, x.step) for x in ranges))
    part = mx.nd.slice(array, begin=begin, end=end, step=step)
    dropped = tuple(axis for axis, key in enumerate(keys) if isinstance(key, int))
    return mx.nd.squeeze(part, axis=dropped) if dropped else part


@contextlib.contextmanager
def _traceable_arrays(recorder: Recorder) -> Iterator[None]:
    read, get, put = _NDArray.asnumpy, _NDArray.__getitem__, _NDArray.__setitem__

    def asnumpy(array: Array) -> Any:
        if recorder.depends_on_inputs(array):
            raise recorder.refuse(
                "it reads a value that depends on the inputs (asnumpy, item, or a branch on "
                "data). Use operators such as `where` in its place."
            )
        return read(array)

    def getitem(array: Array, key: Any) -> Array:
        keys = key if isinstance(key, tuple) else (key,)
        basic = 0 < len(keys) <= array.ndim and all(type(x) in (int, slice) for x in keys)
        return _sliced(array, keys) if basic else get(array, key)

    def setitem(array: Array, key: Any, value: Any) -> None:
        if not (isinstance(key, slice) and key == slice(None)):
            raise recorder.refuse("it writes into part of an array. Use `stack` or `where`.")
        put(array, key, value)

    methods: Any = {"asnumpy": asnumpy, "__getitem__": getitem, "__setitem__": setitem}
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(_NDArray, reshape=_reshape, **methods))
        for kind in (_NDArray, mx.np.ndarray):
            stack.enter_context(mock.patch.object(kind, "detach", lambda array: array))
        yield


def export(block: Any, inputs: list[Any], names: list[str], prefix: Path) -> None:
    """Writes the two files that `HybridBlock.export` would."""
    block.hybridize(False)
    block(*inputs)  # which settles the shapes of deferred parameters
    kind = Invocations if mx.__version__.startswith("1.") else DeferredCompute
    recorder = kind(dict(zip(names, leaves(inputs))), initialised(block))
    with recorder.recording(block), _traceable_arrays(recorder):
        outputs = leaves(block(*inputs))
    if recorder.refusal:
        raise recorder.refusal
    if not outputs:
        raise Rejected(f"{type(block).__name__}.forward must return an array, or a list of them")
    symbol = recorder.symbol(outputs)
    save_symbol(symbol.tojson(), Path(f"{prefix}-symbol.json"), [], recorder.names)
    auxiliary, saved = symbol.list_auxiliary_states(), {}
    for variable in symbol.list_inputs():
        name = recorder.names.get(variable, variable)
        if name in recorder.weights:
            role = "aux" if variable in auxiliary else "arg"
            saved[f"{role}:{name}"] = recorder.weights[name].as_nd_ndarray()
    if saved:
        mx.nd.save(f"{prefix}-0000.params", saved)
