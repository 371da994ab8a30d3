"""A model goes to another process as its path and options."""

import inspect
import os
import pickle
import shutil

import cloudpickle
import numpy as np
import pytest

import convertkit
from convertkit.bundle.writing import seal
from convertkit.runtime import reopening
from convertkit.runtime.format.manifest import read_stored_manifest
from convertkit.runtime.model import Model
from tests.conftest import python
from tests.graphs import assert_close, small_net

# Neither process can import convertkit or the compiler, and only the sender can import `loader`.
WITHOUT_CONVERTKIT = "import sys; sys.modules['convertkit'] = sys.modules['tvm'] = None\n"
SEND = """
import pickle, cloudpickle, pathlib
sys.path.insert(0, "bundle")
import loader
model = loader.load(threads=1, replicas=2)
pathlib.Path("plain.pickle").write_bytes(pickle.dumps(model))
pathlib.Path("closure.pickle").write_bytes(cloudpickle.dumps(lambda **arrays: model(**arrays)))
"""
RECEIVE = """
import pickle, numpy as np
model, closure = (pickle.load(open(f"{name}.pickle", "rb")) for name in ("plain", "closure"))
again = pickle.loads(pickle.dumps(model))
arrays = np.load("inputs.npz")
np.savez("outputs.npz", *(run(**arrays)[0] for run in (model, closure, again)))
print(again.library.threads, again._options["replicas"])
"""


@pytest.fixture
def bundle(net_bundle, tmp_path):
    return shutil.copytree(net_bundle, tmp_path / "bundle")


def make_different(bundle):
    manifest = read_stored_manifest(bundle)
    (bundle / "loader.py").write_text("raise SystemExit('the other bundle ran')")
    seal(bundle, manifest | {"checksums": {}})


CHANGES = [
    (shutil.rmtree, r"manifest\.json: No such file or directory"),
    (make_different, "now holds a different bundle"),
    (lambda bundle: (bundle / "manifest.json").write_text("[]"), "now holds a different bundle"),
    (lambda bundle: (bundle / "manifest.json").write_text("{"), r"manifest\.json is damaged"),
]


@pytest.mark.parametrize("module", [pickle, cloudpickle])
def test_a_relative_path_still_leads_to_the_bundle(bundle, module, monkeypatch):
    g = small_net()
    monkeypatch.chdir(bundle.parent)
    model = convertkit.load("bundle")
    os.chdir("/")
    pickled = module.dumps(model)
    assert len(pickled) < 500 + len(str(bundle))
    assert_close(pickle.loads(pickled)(**g.inputs), g.expected())


def test_every_option_arrives_as_it_was_given(bundle, monkeypatch):
    given = {"threads": 1, "replicas": 3, "check": False, "device": 0, "level": None}
    assert set(given) == set(inspect.signature(Model).parameters) - {"folder"}
    pickled, arrived = pickle.dumps(Model(bundle, **given)), []
    load = Model.__init__
    monkeypatch.setattr(Model, "__init__", lambda *x, **y: arrived.append(y) or load(*x, **y))
    pickle.loads(pickled)
    assert arrived == [given]


def test_a_worker_settles_the_default_threads_itself(bundle, monkeypatch):
    monkeypatch.setenv("TVM_NUM_THREADS", "2")
    pickled = pickle.dumps(convertkit.load(bundle))
    monkeypatch.setenv("TVM_NUM_THREADS", "1")
    assert pickle.loads(pickled).library.threads == 1


def test_a_bundle_that_was_verified_again_is_the_same(bundle, cli):
    g, pickled = small_net(), pickle.dumps(convertkit.load(bundle))
    assert cli("verify", bundle)[0] == 0
    assert_close(pickle.loads(pickled)(**g.inputs), g.expected())


@pytest.mark.parametrize(("change", "cause"), CHANGES)
def test_a_worker_without_the_bundle_says_so(bundle, change, cause):
    pickled = pickle.dumps(convertkit.load(bundle))
    change(bundle)
    with pytest.raises(convertkit.BadInput, match=f"{bundle}.*{cause}.*every worker needs"):
        pickle.loads(pickled)


def test_a_bundle_that_is_replaced_while_it_loads_is_refused(bundle):
    def load(folder):
        make_different(bundle)
        return Model(folder)

    digest = read_stored_manifest(bundle)["digest"]
    with pytest.raises(convertkit.BadInput, match="different bundle"):
        reopening.reopen(load, convertkit.BadInput, str(bundle), digest, {})


def test_a_model_from_a_bundles_loader_needs_no_convertkit(net_bundle, bundle, tmp_path):
    g = small_net()
    np.savez(tmp_path / "inputs.npz", **g.inputs)
    for script in (SEND, RECEIVE):
        done = python("-c", WITHOUT_CONVERTKIT + script, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert done.stdout == "1 2\n"
    outputs = list(np.load(tmp_path / "outputs.npz").values())
    assert_close(outputs, [g.expected()[0]] * 3)

    pickled = (tmp_path / "plain.pickle").read_bytes()
    for change, cause in CHANGES:
        shutil.copytree(net_bundle, bundle, dirs_exist_ok=True)
        change(bundle)
        with pytest.raises(pickle.UnpicklingError, match=f"{bundle}.*{cause}.*every worker needs"):
            pickle.loads(pickled)
