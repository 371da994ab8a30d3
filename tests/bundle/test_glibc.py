"""The manual's table of the glibc that a bundle needs, held to real bundles' symbol versions."""

import platform
import re
import subprocess

import numpy as np
import pytest

from tests.conftest import ROOT
from tests.graphs import Graph

pytestmark = pytest.mark.skipif(
    (platform.machine(), platform.libc_ver()[1]) != ("x86_64", "2.36"),
    reason="the table is for bundles that were converted on Debian 12, on x86-64",
)

# Operators that call the math library.
UNARY = """sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh
    exp expm1 log log2 log10 log1p cbrt erf round rint fix ceil floor sqrt""".split()
BINARY = ["broadcast_power", "broadcast_mod", "_npi_arctan2", "_npi_ldexp"]


def stated(words):
    manual = (ROOT / "docs/deployment.md").read_text()
    (version,) = re.findall(rf"^\| (2\.\d+) \| .*{words}", manual, re.M)
    return version


def needed(bundle, library="GLIBC"):
    """The newest version of a library's symbols that any of the bundle's code asks for."""
    headers = subprocess.check_output(["objdump", "-p", *bundle.rglob("*.so")], text=True)
    versions = re.findall(rf" {library}_([\d.]+)$", headers, re.M)
    return max(versions, key=lambda version: [int(x) for x in version.split(".")])


def bundle_of(folder, dtype, unary, binary):
    g = Graph()
    x, y = (g.input(np.ones(3, dtype), name=name) for name in "xy")
    g.returning(*(g.node(name, x) for name in unary), *(g.node(name, x, y) for name in binary))
    return g.convert(folder).bundle


def test_the_runtime_sets_the_least(net_bundle):
    assert needed(net_bundle) == needed(net_bundle / "lib") == stated("Every bundle")
    assert (needed(net_bundle, "GLIBCXX"), needed(net_bundle, "CXXABI")) == (
        "3.4.22",
        "1.3.11",
    )  # GCC 7's


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "unary", "binary", "row"),
    [
        ("float32", UNARY, BINARY, "Every bundle"),
        ("float64", ["exp"], [], "in float64"),
        ("float32", ["erfinv"], [], "in float64"),
        ("float64", UNARY, BINARY, "in float64"),
        ("float32", [], ["broadcast_hypot"], "`hypot`"),
    ],
)
def test_math_functions_raise_it(tmp_path, dtype, unary, binary, row):
    assert needed(bundle_of(tmp_path, dtype, unary, binary)) == stated(row)
