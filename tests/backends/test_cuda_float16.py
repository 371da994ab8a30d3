"""Activations in float16 on the emulated GPU, beside MXNet.

The emulator needs a process of its own, so the test runs this file as a program.
"""

import ctypes
import sys
from pathlib import Path

import numpy as np

import convertkit
from tests.backends.gpus import open_gpu
from tests.conftest import convert_tiny, tiny_config
from tests.float16_graphs import WIDTH, attend, layer_norm, rows
from tests.graphs import Graph, assert_close

STACK = {"units": WIDTH, "hidden_size": WIDTH, "num_heads": 2, "num_layers": 1}
T5 = {"d_model": WIDTH, "d_kv": 32, "d_ff": WIDTH, "num_heads": 2, "num_layers": 1}
FP16 = {"target": "cuda", "precision": "fp16"}


def verified(folder, name, changes, **options):
    result = convert_tiny(folder, name, changes, **FP16, **options)
    assert result.manifest["verification"]["status"] == "passed"
    return result


def twelve_layers_of_bert(folder, driver):
    result = verified(folder, "bert", STACK | {"num_layers": 12}, dims=["batch=1", "seq=3"])
    if driver is None:
        return  # only the emulator counts launches
    model, counts = convertkit.load(result), (ctypes.c_int * 2).in_dll(driver, "emulator_launches")
    ids, before = np.int32([[5, 6, 7]]), counts[0]
    model(ids, 0 * ids, np.int32([3]))
    assert 12 * 7 <= counts[0] - before <= 104


def bart_with_a_tied_embedding(folder, driver):
    changes = {"ENCODER": STACK, "DECODER": STACK}
    sizes = ["batch=2", "src=4", "tgt=3"]
    verified(folder, "bart", changes, head="lm", dims=sizes, skip_padding=True)


def t5_with_a_stream_beyond_float16(folder, driver):
    from convertkit import sources
    from convertkit.config.recipe import Recipe
    from convertkit.graph.params import write_arrays
    from convertkit.sources.source import Request

    recipe = Recipe(source="t5", weights="random", model_config=tiny_config(folder, "t5", **T5))
    traced = sources.resolve(Request.of(recipe, folder))
    weights = {name: np.array(array) for name, array in traced.weights.items()}
    for name, array in weights.items():
        if name.endswith(("ffn_2.weight", "attn_proj.weight")):
            array *= 1e5
    for side in ("encoder", "decoder"):
        # The first feed-forward block then adds the same vector at every position.
        block = f"{side}.layers.0.ffn"
        weights[f"{block}.layer_norm.gamma"][:], weights[f"{block}.layer_norm.beta"][:] = 0, 2
        hidden = np.maximum(2 * weights[f"{block}.ffn_1.weight"].sum(axis=1), 0)
        assert np.abs(weights[f"{block}.ffn_2.weight"] @ hidden).max() > 3 * 65504
    write_arrays(folder / "large.params", weights.items())
    options = {"weights": folder / "large.params", "dims": ["batch=1..2", "src=1..3", "tgt=1..3"]}
    options["settings"] = {"layer_norm_eps": 1e-6, "decoder_start_token_id": 0, "eos_token_id": 1}
    result = verified(folder, "t5", T5, head="generate", **options)
    assert result.manifest["generation"]["cache_dtype"] == "float16"


def values_beyond_float16(folder, driver):
    g = Graph()
    x = rows(g)
    normal = layer_norm(g, x)
    g.weights["w0"] *= np.float32(1e6)
    g.weights["none"] = np.zeros((WIDTH, WIDTH), np.float32)
    g.weights["identity"] = np.eye(WIDTH, dtype=np.float32)

    def times(name, x):
        return g.FullyConnected(x, g.variable(name), num_hidden=WIDTH, no_bias=True, flatten=False)

    context = attend(g, layer_norm(g, x))
    *_, value_bias = g.weights.values()
    value_bias[:] = np.resize([1e5, -1e5], WIDTH)
    g.returning(g.elemwise_add(times("none", normal), normal), times("identity", context))
    (residual, attended), want = g.model(**FP16)(**g.inputs), g.expected()
    assert np.abs(want[0]).max() > 65504
    assert_close([residual / 1e5], [want[0] / 1e5])
    # A dense layer's input saturates, also where attention stores it.
    assert_close([attended], [np.clip(want[1], -65504.0, 65504.0)], 2e-3)


CHECKS = (
    values_beyond_float16,
    twelve_layers_of_bert,
    bart_with_a_tied_embedding,
    t5_with_a_stream_beyond_float16,
)


def test_beside_mxnet(on_gpu, tmp_path):
    on_gpu("tests.backends.test_cuda_float16", tmp_path)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    emulated = open_gpu(root)
    for check in CHECKS:
        (root / check.__name__).mkdir()
        check(root / check.__name__, emulated)
