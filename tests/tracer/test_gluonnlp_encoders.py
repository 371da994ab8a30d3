"""Holds the 0.x encoders to the real gluonnlp 0.10, on checkpoints that it saves."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import convertkit
from convertkit.graph.params import read_params, write_arrays
from convertkit.tracer.environments import GLUONNLP_0
from tests.conftest import convert_stock

pytestmark = [pytest.mark.slow, pytest.mark.network]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    script = Path(__file__).with_name("gluonnlp_encoders.py")
    subprocess.run([GLUONNLP_0.python(), script, folder], check=True)
    return folder


def check(folder, checkpoint, settings, output):
    result = convert_stock(checkpoint, model_config=settings, output=output, verify=False)
    specs, given = result.manifest["inputs"], np.load(folder / "inputs.npz").values()
    inputs = [x.astype(spec["dtype"]) for x, spec in zip(given, specs, strict=True)]
    expected = np.load(folder / "outputs.npz").values()
    for ours, theirs in zip(convertkit.load(result)(*inputs), expected, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
    return result.manifest["source"]


@pytest.mark.parametrize(
    ("name", "family", "head"),
    [
        ("pretraining", "bert-v0", "lm"),
        ("regression-float16", "bert-v0", "classify"),
        ("squad", "bert-v0", "qa"),
        ("roberta-lm", "roberta-v0", "lm"),
        ("distilbert", "distilbert-v0", "features"),
        ("text-cnn", "text-cnn", "classify"),
        ("elmo", "elmo", "features"),
        ("elmo-gru", "elmo", "features"),
    ],
)
def test_a_checkpoint_gives_the_results_of_gluonnlp(saved, tmp_path, name, family, head):
    folder = saved / name
    found = check(folder, folder / "model.params", folder / "settings.yml", tmp_path / "out")
    assert (found["family"], found["head"]) == (family, head)


def test_the_attention_biases_of_0_9_alternate_by_head(saved, tmp_path):
    folder = saved / "roberta-classifier"
    weights = dict(read_params(folder / "model.params"))
    for query in [name for name in weights if name.endswith("proj_query.bias")]:
        names = [query.replace("query", part) for part in ("query", "key", "value")]
        by_head = np.stack([weights[name].reshape(4, -1) for name in names], axis=1)
        weights |= zip(names, np.split(by_head.ravel(), 3), strict=True)
    write_arrays(tmp_path / "model.params", weights.items())
    (tmp_path / "settings.yml").write_text("{num_heads: 4, release: v0.9}")
    check(folder, tmp_path / "model.params", tmp_path / "settings.yml", tmp_path / "out")
