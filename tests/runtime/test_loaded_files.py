"""A model checks its files when it loads, and then no longer needs its folder."""

import gc
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import convertkit
from convertkit.bundle.writing import write_manifest
from convertkit.cli.output import emit
from convertkit.runtime.format.manifest import read_manifest
from convertkit.runtime.model import Model
from tests.conftest import python
from tests.graphs import assert_close, small_net
from tests.test_compatibility import unpack


@pytest.fixture
def net(net_bundle, tmp_path):
    return Path(shutil.copytree(net_bundle, tmp_path / "net"))


@pytest.fixture
def released(tmp_path):
    return unpack("gpt2", tmp_path / "gpt2")


@pytest.mark.parametrize("bundle", ["net", "released"])
@pytest.mark.parametrize("byte", [b"\0", b"\xff"])
def test_overwritten_weights_do_not_load(bundle, byte, request):
    path = request.getfixturevalue(bundle) / "weights.safetensors"
    content = path.read_bytes()
    path.write_bytes(content[:-256] + byte * 256)
    with pytest.raises(convertkit.BadInput, match=r"weights\.safetensors does not match"):
        convertkit.load(path.parent, check=False)


def test_a_damaged_tokenizer_does_not_load(released):
    path = released / "tokenizer.json"
    path.write_bytes(path.read_bytes().replace(b"w5", b"w6"))
    with pytest.raises(convertkit.BadInput, match=r"tokenizer\.json does not match"):
        convertkit.load(released)


def test_a_model_outlives_its_folder(released, net):
    want = convertkit.load(released).generate("w5 w9")
    model = convertkit.load(released, replicas=2)
    shutil.rmtree(released)
    net.rename(released)
    other, g = convertkit.load(released), small_net()
    assert model.generate("w5 w9") == want
    assert_close(other(**g.inputs), g.expected())


def test_a_dropped_model_unmaps_its_files_and_its_results_stay(net):
    g, model = small_net(), Model(net)
    results = model(**g.inputs)
    assert str(net / "model.so") in Path("/proc/self/maps").read_text()
    del model
    gc.collect()
    maps = Path("/proc/self/maps").read_text()
    assert str(net / "model.so") not in maps
    assert str(net / "weights.safetensors") not in maps
    assert_close(results, g.expected())


def test_a_model_runs_after_others_of_its_library_are_dropped(net):
    script = """
import gc, sys, convertkit, loader
from tests.graphs import assert_close, small_net
g, first = small_net(), convertkit.load(sys.argv[1])
for load in (convertkit.load, loader.load):
    load(sys.argv[1])
    gc.collect()
assert_close(first(**g.inputs), g.expected())
"""
    done = python("-c", script, net, cwd=net, env={"MALLOC_PERTURB_": "165"})
    assert done.returncode == 0, done.stderr


def test_json_has_null_for_what_is_not_finite(net, capfd):
    numbers = {"errors": [1.5, float("nan"), (np.float64("-inf"),)]}
    emit(numbers)
    assert json.loads(capfd.readouterr().out)["errors"] == [1.5, None, [None]]
    write_manifest(net, read_manifest(net) | {"verification": numbers})
    assert read_manifest(net)["verification"] == {"errors": [1.5, None, [None]]}


def test_generation_takes_dicts_and_any_ordered_collection(released):
    model, texts = convertkit.load(released), ["w5 w9", "w7"]
    want = model.generate(texts)
    assert (
        model.generate({"text": texts[0]}) == "".join(model.stream({"text": texts[0]})) == want[0]
    )
    assert model.generate({"text": x} for x in texts) == model.generate(np.array(texts)) == want
    assert model.generate(range(5, 8)) == model.generate([5, 6, 7])
    for wrong in (b"\5\6", {5, 6}, {"prompt": "w5"}, {"text": "w5", "pair": "w7"}, np.array(5)):
        with pytest.raises(convertkit.BadInput):
            model.generate(wrong)
