"""Every operator that MXNet has is converted, or refused with a reason."""

import ctypes

import pytest

from convertkit.ops.registry import CONVERTERS, REFUSED
from tests.graphs import small_net

THROUGH_PLUGINS = {"Custom", "_npi_Custom"}  # two names of one operator


@pytest.fixture(scope="module")
def forward_operators():
    small_net().expected()
    from mxnet.base import _LIB

    count, names = ctypes.c_uint(), ctypes.POINTER(ctypes.c_char_p)()
    _LIB.MXListAllOpNames(ctypes.byref(count), ctypes.byref(names))
    found = {name.decode() for name in names[: count.value]}
    assert "FullyConnected" in found
    return {name for name in found if "backward" not in name.split("_")} - THROUGH_PLUGINS


def test_every_operator_is_converted_or_refused(forward_operators):
    assert sorted(forward_operators - CONVERTERS.keys() - REFUSED.keys()) == []


def test_no_operator_is_both_converted_and_refused():
    assert sorted((CONVERTERS.keys() & REFUSED.keys()) - THROUGH_PLUGINS) == []
