"""Converters, reached through `HybridBlock.export`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import convertkit
from convertkit.tracer.environments import GLUONNLP_0
from tests.graphs import assert_close


def check_exports(folder, interpreter):
    script = Path(__file__).with_name("gluon_exports.py")
    done = subprocess.run([interpreter, script, folder], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    symbols = sorted(folder.glob("*-symbol.json"))
    assert len(symbols) == 5
    for symbol in symbols:
        name = symbol.name.removesuffix("-symbol.json")
        inputs, outputs = (
            list(np.load(folder / f"{name}-{kind}.npz").values()) for kind in ("inputs", "outputs")
        )
        specs = [f"data{n}=2,3,4:{x.dtype}" for n, x in enumerate(inputs)]
        bundle = convertkit.convert(symbol, inputs=specs, verify=False, output=folder / name)
        assert_close(convertkit.load(bundle)(*inputs), outputs)


@pytest.mark.slow
def test_exports_of_mxnet_2(tmp_path):
    check_exports(tmp_path, sys.executable)


@pytest.mark.network
@pytest.mark.slow
def test_exports_of_mxnet_1(tmp_path):
    check_exports(tmp_path, GLUONNLP_0.python())
