"""The stages of a conversion, called one by one."""

import numpy as np
import pytest

import convertkit
from convertkit import pipeline
from convertkit.config.recipe import Recipe
from tests.conftest import tiny_config
from tests.graphs import Graph, assert_close


def loaded(tmp_path):
    g = Graph()
    g.returning(g.tanh(g.dense(g.input(g.normal(3, 8), "batch,8"), 8, 20)))
    recipe = Recipe(source=g.save(tmp_path), inputs=g.specs)
    return g, recipe, pipeline.load(recipe, tmp_path)


def test_each_stage_can_be_the_last(tmp_path):
    g, recipe, source = loaded(tmp_path)
    model = pipeline.optimize(source, recipe)
    (build,) = model.builds
    assert [kernel.kind for kernel in build.module.kernels.values()] == ["dense"]
    assert not list(tmp_path.rglob("*.so"))
    bundle = pipeline.compile(model, tmp_path / "bundle")
    assert bundle.manifest["kernels"].keys() == build.module.kernels.keys()
    assert_close(convertkit.load(bundle.folder)(**g.inputs), g.expected())
    verified = pipeline.verify(model, bundle, tmp_path)
    assert bundle.manifest["verification"]["status"] == "skipped"
    assert verified.manifest["verification"]["status"] == "passed"
    assert convertkit.load(verified.folder).manifest["verification"]["status"] == "passed"


def test_other_weights_reach_the_bundle_and_mxnet(tmp_path):
    config = tiny_config(tmp_path, "bert", num_layers=1)
    recipe = Recipe(source="bert", weights="random", model_config=config, dims=["batch=1", "seq=2"])
    source = pipeline.load(recipe, tmp_path)
    pooler = {name: x for name, x in source.weights.items() if "pooler" in name}
    constant = {name: np.full_like(x, 0.5 if x.ndim == 1 else 0) for name, x in pooler.items()}
    model = pipeline.optimize(source.with_weights(constant), recipe)
    bundle = pipeline.verify(model, pipeline.compile(model, tmp_path / "bundle"), tmp_path)
    assert bundle.manifest["verification"]["status"] == "passed"
    ids = np.int32([[5, 6]])
    _, pooled = convertkit.load(bundle.folder)(ids, 0 * ids, np.int32([2]))
    np.testing.assert_allclose(pooled, np.tanh(0.5), rtol=1e-5)


def test_other_weights_must_fit(tmp_path):
    _, _, source = loaded(tmp_path)
    with pytest.raises(convertkit.BadInput, match="weight 'w9'"):
        source.with_weights({"w9": np.zeros(3, np.float32)})
    with pytest.raises(convertkit.BadInput, match=r"'w0' is float32 \(20, 8\), not float64"):
        source.with_weights({"w0": np.zeros((20, 8))})
