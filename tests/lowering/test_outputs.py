"""Checkpoints that were saved in training, and `--keep`."""

import re
import shlex

import numpy as np
import pytest

import convertkit
from tests.graphs import Graph, assert_close


def classifier():
    g = Graph(numpy_shapes=False)
    return g, g.node(
        "tanh", g.dense(g.input(g.normal(6, 4), "batch,4", "data"), 4, 5), name="scores"
    )


def scores(g):
    return np.tanh(g.inputs["data"] @ g.weights["w0"].T + g.weights["w1"])


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)


def margin_head(g, x):
    label = g.variable("softmax_label")
    return g.SoftmaxOutput(g.elemwise_sub(x, g.one_hot(label, depth=5)), label, name="margin")


def test_an_output_that_reads_a_label_is_dropped_unless_the_label_is_an_input(tmp_path):
    g, x = classifier()
    g.returning(g.BlockGrad(x), margin_head(g, x))
    result = g.convert(tmp_path, verify=True, strict=True)
    assert "Dropped the training outputs 'margin'" in result.notes[0]
    assert_close(convertkit.load(result)(**g.inputs), [scores(g)])

    result = g.convert(tmp_path, inputs=[*g.specs, "softmax_label=batch"], force=True)
    label = np.float32([0, 1, 2, 3, 4, 0])
    want = [scores(g), softmax(scores(g) - np.eye(5, dtype=np.float32)[label.astype(int)])]
    assert_close(convertkit.load(result)(g.inputs["data"], label), want)
    assert not result.notes


@pytest.mark.parametrize("loss", ["WarpCTC", "CTCLoss"])
def test_a_lone_ctc_head_becomes_a_softmax(tmp_path, loss):
    g, x = classifier()
    label = g.Cast(g.Reshape(g.variable("text"), shape=(-1, 2)), dtype="int32")
    if loss == "WarpCTC":
        g.returning(g.WarpCTC(x, label, label_length=2, input_length=3))
    else:
        g.returning(g.MakeLoss(g.CTCLoss(g.expand_dims(x, axis=1), label)))
    result = g.convert(tmp_path, verify=True, strict=True)
    assert "softmax" in result.notes[0]
    assert_close([convertkit.load(result)(**g.inputs)[0].reshape(6, 5)], [softmax(scores(g))])


def test_a_ctc_loss_whose_label_is_an_input_stays_and_verifies(tmp_path):
    g, x = classifier()
    steps = g.repeat(g.expand_dims(x, axis=0), repeats=4, axis=0)
    g.returning(g.MakeLoss(g.CTCLoss(steps, g.variable("label"))))
    result = g.convert(tmp_path, inputs=[*g.specs, "label=batch,2"], verify=True, strict=True)
    assert [x["shape"] for x in result.manifest["outputs"]] == [["batch"]]


def ssd_in_training():
    g, x = classifier()
    targets, _ = g._contrib_MultiBoxTarget(
        g.weight(1, 5, 4), g.variable("boxes"), x, name="targets"
    )
    classes = g.SoftmaxOutput(x, (targets, 2), name="classes")
    return g.returning(classes, g.MakeLoss(g.smooth_l1(g.elemwise_sub(x, (targets, 0)), scalar=1)))


def test_multibox_targets_are_dropped(tmp_path):
    g = ssd_in_training()
    assert_close(convertkit.load(g.convert(tmp_path))(**g.inputs), [softmax(scores(g))])


def advised(text):
    return shlex.split(re.search(r"--keep.*", text).group())


def test_a_refusal_in_a_training_branch_suggests_what_to_keep(cli, tmp_path):
    g = ssd_in_training()
    options = g.save(tmp_path), "--input", *g.specs, "--input", "boxes=batch,3,5"
    code, text, _ = cli("audit-ops", *options)
    assert (code, "only training needs" in text, "--plugin" in text) == (1, True, False)
    assert advised(text) == ["--keep", "classes"]
    assert cli("audit-ops", *options, *advised(text))[0] == 0
    assert cli("convert", *options, *advised(text), "--no-verify", "-o", tmp_path / "b")[0] == 0


def test_a_graph_that_is_all_loss_suggests_its_prediction(cli, tmp_path):
    g, x = classifier()
    g.returning(g.MakeLoss(g.square(g.elemwise_sub(x, g.variable("label")))))
    command = "convert", g.save(tmp_path), "--input", *g.specs, "--no-verify", "-o", tmp_path / "b"
    code, _, text = cli(*command)
    assert (code, advised(text)) == (2, ["--keep", "scores"])
    assert cli(*command, *advised(text))[0] == 0
    assert_close(convertkit.load(tmp_path / "b")(**g.inputs), [scores(g)])


def with_repeated_names():
    g, x = classifier()
    first = g.node("negative", x, name="twice")
    parts, _ = g.SliceChannel(g.node("exp", first, name="twice"), num_outputs=5, name="parts")
    other = g.node("null", name="other", __shape__=(6, 1))
    return g.returning(g.NoSuchOperator((parts, 0), other))


def test_keep_chooses_inner_outputs_and_verifies_without_the_rest(tmp_path):
    g = with_repeated_names()
    keep = ["parts_output3", "scores_output", "twice#1"]
    result = g.convert(tmp_path, keep=keep, verify=True, strict=True)
    want = [np.exp(-scores(g))[:, 3:4], scores(g), -scores(g)]
    assert_close(convertkit.load(result)(g.inputs["data"]), want)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("socres", "no node 'socres'. Did you mean 'scores'"),
        ("twice", "'twice#1' to 'twice#2'"),
        ("twice#3", "'twice#1' to 'twice#2'"),
        ("parts_output5", "no output 5"),
    ],
)
def test_keep_names_what_is_wrong(tmp_path, name, cause):
    with pytest.raises(convertkit.ConvertkitError, match=cause):
        with_repeated_names().convert(tmp_path, keep=[name])


def binary_cross_entropy(g, x, label):
    softplus = g.Activation(g.negative(g.abs(x)), act_type="softrelu")
    return g.elemwise_add(g.elemwise_sub(g.relu(x), g.elemwise_mul(x, label)), softplus)


def with_a_penalty(g, x, label):
    error = g.sum(g.square(g.elemwise_sub(x, label)))
    return g.elemwise_add(error, g.sum(g.square(g.dense(x, 5, 2))))


def log_likelihood(g, x, label):
    return g.elemwise_mul(label, g.log(g._plus_scalar(x, scalar=1e-8)))


def gluon_cross_entropy(g, x, label):
    return g.pick(g.log_softmax(x, name="softmaxcrossentropyloss0_log_softmax0"), label)


@pytest.mark.parametrize(
    "loss", [binary_cross_entropy, with_a_penalty, log_likelihood, gluon_cross_entropy]
)
def test_no_part_of_a_loss_is_suggested_as_the_prediction(tmp_path, loss):
    g, x = classifier()
    g.returning(g.MakeLoss(loss(g, x, g.variable("label"))), g.MakeLoss(g.sum(g.square(x))))
    with pytest.raises(convertkit.BadInput) as refusal:
        g.convert(tmp_path)
    assert advised(str(refusal.value)) == ["--keep", "scores"]


def test_a_loss_is_not_suggested_in_place_of_a_refused_prediction(cli, tmp_path):
    g, x = classifier()
    g.returning(g.NoSuchOperator(x), g.MakeLoss(g.sum(g.square(x))))
    code, text, _ = cli("audit-ops", g.save(tmp_path))
    assert (code, "NoSuchOperator" in text, "--keep" in text) == (1, True, False)


def test_an_audit_reports_on_each_source_whatever_one_does(cli, tmp_path):
    g, x = classifier()
    good, broken = g.returning(x).save(tmp_path), tmp_path / "broken-symbol.json"
    broken.write_text("{")
    names = [str(x) for x in (broken, good, tmp_path / "absent")]
    code, result, _ = cli("audit-ops", *names, "--json")
    assert (code, result["ok"], [x["source"] for x in result["sources"]]) == (1, False, names)
    assert [bool(x["error"]) for x in result["sources"]] == [True, False, True]
    code, text, _ = cli("audit-ops", *names)
    assert (code, text.count("not audited"), "every operator converts" in text) == (1, 2, True)
