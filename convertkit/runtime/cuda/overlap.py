"""Lets each kernel of a captured graph start while the one before it still runs.

A small model's kernels take a few microseconds each, and much of that is starting up. From sm_90 on
they read their first weights early, and then wait for the previous kernel themselves (programmatic
dependent launch). Code that was compiled for an older card does not wait, even on a new one, so
this asks the loaded code whether it does.

It has not been timed on a card, so it is off unless the environment asks for it.
"""

from __future__ import annotations

import ctypes
import os
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any

from ..errors import Unavailable

SETTING = "CONVERTKIT_OVERLAP_LAUNCHES"
_MARKER = b"convertkit_waits_for_previous"
_KERNEL_NODE = 0
_PROGRAMMATIC_EDGE = bytes([1, 0, 1, 0, 0, 0, 0, 0])  # CUgraphEdgeData: two ports, and the type
_PARAMETER_WORDS = 16  # room for CUDA_KERNEL_NODE_PARAMS, which starts with the function


def _call(driver: ctypes.CDLL, name: str, *args: Any) -> None:
    if code := getattr(driver, name)(*args):
        raise Unavailable(f"{name} failed with CUDA error {code}")


def _waits_by_itself(driver: ctypes.CDLL, node: c_void_p) -> bool:
    kind, parameters, module = c_int(), (c_void_p * _PARAMETER_WORDS)(), c_void_p()
    _call(driver, "cuGraphNodeGetType", node, byref(kind))
    if kind.value != _KERNEL_NODE:
        return False
    _call(driver, "cuGraphKernelNodeGetParams_v2", node, parameters)
    _call(driver, "cuFuncGetModule", byref(module), c_void_p(parameters[0]))
    return not driver.cuModuleGetGlobal_v2(byref(c_void_p()), None, module, _MARKER)


def overlap_launches(driver: ctypes.CDLL, graph: c_void_p) -> None:
    """Changes each edge between two kernels that wait by themselves."""
    if os.environ.get(SETTING) != "1":
        return
    count = c_size_t()
    _call(driver, "cuGraphGetEdges_v2", graph, None, None, None, byref(count))
    if not count.value:
        return
    sources, targets = ((c_void_p * count.value)() for _ in range(2))
    _call(driver, "cuGraphGetEdges_v2", graph, sources, targets, None, byref(count))
    waiting = {x for x in {*sources, *targets} if _waits_by_itself(driver, c_void_p(x))}
    edges = [edge for edge in zip(sources, targets, strict=True) if waiting.issuperset(edge)]
    if edges:
        ends = [(c_void_p * len(edges))(*nodes) for nodes in zip(*edges, strict=True)]
        count, kinds = c_size_t(len(edges)), _PROGRAMMATIC_EDGE * len(edges)
        _call(driver, "cuGraphRemoveDependencies_v2", graph, *ends, None, count)
        _call(driver, "cuGraphAddDependencies_v2", graph, *ends, kinds, count)
