import json
import shutil

import numpy as np
import pytest

import convertkit
from convertkit.bundle.writing import seal
from convertkit.ir import expr
from convertkit.runtime.format.manifest import read_manifest
from convertkit.runtime.generation import decoding
from convertkit.runtime.verify.comparison import Expected, compare
from convertkit.verify.stored import verify_bundle
from tests.attention_graphs import gluonnlp_1
from tests.conftest import STACK, convert_tiny
from tests.graphs import Graph, small_net


def classifier(last="_copy", classes=12, **attrs):
    g = Graph()
    hidden = g.tanh(g.dense(g.input(g.normal(5, 32), "batch,32", "x"), 32, 32))
    return g.returning(g.node(last, g.dense(hidden, 32, classes), name="last", **attrs))


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("_npi_argmax", {"axis": 1}),
        ("argmin", {"axis": 0}),
        ("topk", {"k": 3}),
        ("_npi_greater_scalar", {"scalar": 0.1, "is_int": False}),
    ],
)
@pytest.mark.slow
def test_a_choice_may_change_between_scores_that_nearly_tie(tmp_path, op, attrs):
    g = classifier(op, **attrs)
    result = g.convert(tmp_path, verify=True, precision="int8")
    assert result.manifest["verification"]["status"] == "passed"
    assert verify_bundle(result.bundle)["status"] == "passed"


@pytest.mark.slow
def test_a_few_wrong_indices_fail(tmp_path, sabotage):
    sabotage("_npi_argmax", lambda x, at: expr.select(expr.below(at[0] % 8, 7), x, 11 - x))
    with pytest.raises(convertkit.CheckFailed, match="first to depart from MXNet is node 'last'"):
        classifier("_npi_argmax", axis=1).convert(tmp_path, verify=True, precision="int8")


def test_indices_are_held_to_their_scores():
    def ok(got, want, precision="int8", first_wins=True):
        scores, want = np.float32([[3, 2.99, -4, 3]]), np.int64([want])
        positions = np.arange(want.size).reshape(want.shape)
        expected = Expected(want.shape, want, positions, scores, first_wins)
        return compare(np.int64([got]), expected, precision)["ok"]

    assert ok([1], [0]) and ok([3, 0], [0, 3])
    assert not (ok([2], [0]) or ok([0, 0], [0, 3]) or ok([4], [0]) or ok([3], [0], "fp32"))
    assert ok([3], [0], "fp32", first_wins=False) and not ok([1], [0], "fp32", first_wins=False)


@pytest.mark.slow
def test_a_reference_that_is_all_nan_is_refused(tmp_path):
    g = classifier()
    g.weights["w0"][:, 3] = np.nan
    with pytest.raises(convertkit.CheckFailed, match=r"NaN is node 'FullyConnected3'.*'w0' holds"):
        g.convert(tmp_path, verify=True)


@pytest.mark.slow
def test_a_model_that_needs_positive_inputs_gets_them(tmp_path):
    g = Graph()
    g.returning(g.dense(g.log(g.input(g.normal(2, 64), "batch,64")), 64, 3))
    result = g.convert(tmp_path, strict=True, verify=True)
    assert np.isfinite(np.load(result.bundle / "reference.npz")["case0.output0"]).all()


def shapes(result):
    return [row["shape"] for row in result.manifest["verification"]["outputs"]]


def test_sizes_are_chosen_at_which_outputs_have_elements(tmp_path):
    g = Graph()
    g.returning(g.slice(g.input(g.normal(2, 60), "batch,n"), begin=(0, 50), end=(None, None)))
    assert all(0 not in shape for shape in shapes(g.convert(tmp_path, verify=True)))


@pytest.mark.slow
def test_an_output_that_stays_empty_is_not_verified(tmp_path):
    g = Graph()
    x = g.input(np.float32([50, 1]), "n", "x")
    g.returning(g._contrib_boolean_mask(x, g._npi_greater_scalar(x, scalar=40.0)))
    with pytest.raises(convertkit.CheckFailed, match=r"--strict.*has no elements"):
        g.convert(tmp_path, verify=True, strict=True)
    np.savez(tmp_path / "own.npz", **g.inputs)
    g.convert(tmp_path, verify=True, strict=True, samples=tmp_path / "own.npz")


@pytest.mark.slow
def test_the_sizes_reach_each_variant_and_the_bundle_stays_small(tmp_path):
    g = gluonnlp_1()
    g.heads, last = [], (len(g.nodes) - 1, 0)
    result = g.returning(g.dense(last, 30, 9000)).convert(tmp_path, verify=True)
    batches, lengths, _ = zip(*shapes(result), strict=True)
    assert {1, 3} <= set(lengths) and max(lengths) > 256 and max(batches) > 512
    assert (result.bundle / "reference.npz").stat().st_size < 3e6
    assert verify_bundle(result.bundle)["status"] == "passed"


@pytest.mark.slow
def test_sizes_that_mxnet_refuses_give_way_to_larger_ones(tmp_path):
    g = Graph(numpy_shapes=False)
    x = g.input(g.normal(1, 1, 50, 50), "batch,1,h,w")
    g.returning(g.Pad(x, mode="reflect", pad_width=(0, 0, 0, 0, 45, 45, 45, 45)))
    assert len(shapes(g.convert(tmp_path, verify=True, strict=True))) >= 2


def test_a_label_that_is_reshaped_needs_no_shape(tmp_path):
    g = Graph(numpy_shapes=False)
    rows = g.Reshape(g.input(g.normal(2, 3, 4), "batch,seq,4"), shape=(-1, 4))
    g.returning(g.SoftmaxOutput(rows, g.Reshape(g.variable("label"), shape=(-1,))))
    assert g.convert(tmp_path, verify=True).manifest["verification"]["status"] == "passed"


@pytest.mark.slow
@pytest.mark.network
def test_a_graph_that_mxnet_2_cannot_load_is_verified_in_1_9(tmp_path):
    g = Graph(numpy_shapes=False)
    x = g.input(g.normal(2, 1, 4, 4), "batch,1,4,4")
    result = g.returning(g.Pooling_v1(x, kernel=(2, 2))).convert(tmp_path, verify=True, strict=True)
    assert "MXNet 1.9.1 gave the reference" in result.notes[0]


@pytest.mark.parametrize("name", ["gpt2", pytest.param("bart", marks=pytest.mark.slow)])
def test_beams_and_top_k_are_verified(tmp_path, monkeypatch, name):
    one_layer = {"num_layers": 1}
    changes = (
        one_layer if name == "gpt2" else dict.fromkeys(("ENCODER", "DECODER"), STACK | one_layer)
    )
    bundle = convert_tiny(tmp_path, name, changes, head="generate").bundle
    follow, best = decoding.Decoder.follow, decoding.Decoder.best
    for method, wrong, output in [
        ("follow", lambda self, parents: follow(self, np.zeros_like(parents)), "beams"),
        ("best", lambda *given: [best(*given)[0], best(*given)[1][..., ::-1]], "top-k"),
    ]:
        with monkeypatch.context() as patch, pytest.raises(convertkit.CheckFailed, match=output):
            patch.setattr(decoding.Decoder, method, wrong)
            verify_bundle(bundle)


@pytest.mark.slow
def test_samples_report_how_often_the_top_answer_is_unchanged(cli, tmp_path):
    g, x = classifier(classes=200), np.random.default_rng(99).standard_normal((300, 32))
    np.savez(tmp_path / "own.npz", x)
    command = "convert", g.save(tmp_path), "--input", *g.specs, "-o", tmp_path / "out", "--strict"
    code, report, _ = cli(
        *command, "--precision", "int8", "--samples", tmp_path / "own.npz", "--json"
    )
    ours, theirs = convertkit.load(tmp_path / "out")(x)[0], g.expected(x=np.float32(x))[0]
    share = np.mean(ours.argmax(1) == theirs.argmax(1))
    assert (code, report["verification"]["top_answer_unchanged"]) == (0, {"output0": share})
    assert np.float32(x)[0].tobytes() not in (tmp_path / "out/reference.npz").read_bytes()
    code, shown, _ = cli("verify", tmp_path / "out", "--samples", tmp_path / "own.npz")
    assert (code, f"unchanged in {share:.1%}" in shown) == (0, True)


def test_verify_checks_recorded_outputs(cli, net_bundle, tmp_path):
    g, path = small_net(), tmp_path / "own.npz"
    for arrays, code, words in [
        ({"output0": g.expected()[0]}, 0, ""),
        ({"output0": g.expected()[0] / 2}, 1, "differ from the recorded ones"),
        ({"output1": g.expected()[0]}, 2, "the model's last is output0"),
        ({"idz": g.inputs["ids"]}, 2, "unknown input 'idz'"),
        ({}, 2, "no results to compare with"),
    ]:
        np.savez(path, **g.inputs, **arrays)
        got, _, error = cli("verify", net_bundle, "--samples", path)
        assert (got, words in error) == (code, True)


@pytest.mark.slow
def test_strict_fails_on_anything_but_passed(cli, tmp_path):
    g = small_net()
    command = "convert", g.save(tmp_path), "--input", *g.specs, "-o", tmp_path / "out"
    assert cli(*command, "--no-verify", "--strict")[0] == 1
    assert cli(*command, "--target", "cuda", "--strict")[0] == 1
    assert not (tmp_path / "out").exists()
    assert cli(*command, "--no-verify")[0] == 0
    assert [cli("verify", tmp_path / "out", *flag)[0] for flag in ([], ["--strict"])] == [0, 1]


def test_a_bundle_that_has_never_run_checks_itself_when_loaded(net_bundle, tmp_path):
    folder = shutil.copytree(net_bundle, tmp_path / "moved")
    manifest = read_manifest(folder) | {"verification": {"status": "not_run"}}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert convertkit.load(folder).manifest["verification"]["status"] == "passed"
    arrays = dict(np.load(folder / "reference.npz"))
    np.savez(folder / "reference.npz", **arrays | {"case1.output0": arrays["case1.output0"] / 2})
    seal(folder, manifest | {"checksums": {}})
    with pytest.raises(convertkit.CheckFailed, match="wrong on this machine"):
        convertkit.load(folder)
    assert convertkit.load(folder, check=False)([[1]])[0].shape == (1, 1, 4)
