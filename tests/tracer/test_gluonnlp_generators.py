"""Translation and language models against the real gluonnlp 0.10, on checkpoints that it saves."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import convertkit
from convertkit.tracer.environments import GLUONNLP_0
from tests.conftest import convert_stock
from tests.graphs import launches

pytestmark = [pytest.mark.slow, pytest.mark.network]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    top, script = (
        tmp_path_factory.mktemp("saved"),
        Path(__file__).with_name("gluonnlp_generators.py"),
    )
    done = subprocess.run([GLUONNLP_0.python(), script, top], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return top


def converted(folder, output, **options):
    settings = folder / "settings.yml"
    return convertkit.load(convert_stock(folder, model_config=settings, output=output, **options))


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("transformer-plain", "transformer-v0"),
        ("awd-gru", "awd-lstm"),
        ("awd-averaged", "awd-lstm"),
        ("relu", "lstm-lm"),
    ],
)
def test_forward(saved, tmp_path, name, family):
    model = converted(saved / name, tmp_path / "bundle", verify=False)
    inputs, outputs = (np.load(saved / name / f"{x}.npz").values() for x in ("inputs", "outputs"))
    assert model.manifest["source"]["family"] == family
    assert launches(model.manifest).get("attention", 0) == (3 if family == "transformer-v0" else 0)
    for got, want in zip(model(*inputs), outputs, strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-4)


@pytest.mark.parametrize("name", ["transformer-averaged", "awd-averaged", "tanh"])
def test_generation_token_for_token(saved, tmp_path, name):
    model = converted(saved / name, tmp_path / "bundle", head="generate", verify=name != "tanh")
    for prompts, options, want in json.loads((saved / name / "generated.json").read_text()):
        assert model.generate(prompts, **options) == want
        assert model.generate(prompts[-1:], **options) == want[-1:]


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("relu", {}, "mode: rnn_tanh . rnn_relu"),
        ("awd-gru", {"mode": "lstm"}, "mode=lstm is set, and the weights have gru"),
        ("transformer-plain", {"attention_cell": "mlp"}, "attention_cell"),
    ],
)
def test_settings_that_the_weights_lack_or_contradict(saved, tmp_path, name, settings, message):
    (tmp_path / "own.yml").write_text(json.dumps(settings))
    with pytest.raises(convertkit.BadInput, match=message):
        convertkit.convert(saved / name, model_config=tmp_path / "own.yml", output=tmp_path / "out")
