"""Detection's operators at real sizes, and on data that MXNet itself cannot take."""

import numpy as np
import pytest

import convertkit
from tests.graphs import Graph, assert_close

RANDOM = np.random.default_rng(0)
WILD = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, -1, 0, 1, 5])


def detections(batch, count):
    start = RANDOM.uniform(0, 500, (batch, count, 2))
    boxes = start, start + RANDOM.uniform(20, 200, start.shape)
    labels, scores = RANDOM.integers(0, 3, (batch, count, 1)), RANDOM.random((batch, count, 1))
    return np.concatenate([labels, scores, *boxes], axis=-1).astype("float32")


@pytest.mark.slow
def test_suppression_from_no_boxes_to_hundreds_of_thousands():
    g = Graph()
    data = g.input(detections(1, 2), "batch,boxes,6")
    g.returning(
        g._contrib_box_nms(data, id_index=0, topk=400, overlap_thresh=0.45),
        g._contrib_box_nms(data, topk=6000, valid_thresh=0.5, overlap_thresh=0.7),
    )
    model = g.model()
    for found in (detections(2, 300_000), detections(3, 1)):
        assert_close(model(found), g.expected(x0=found))
    assert [x.shape for x in model(detections(2, 0))] == [(2, 0, 6)] * 2


@pytest.mark.slow
def test_no_region_reads_out_of_bounds():
    g, maps = Graph(), np.ones((2, 1, 5, 6), np.float32)
    inputs = g.input(maps), g.input(RANDOM.choice(WILD, (500, 5)), "regions,5")
    common = {"pooled_size": (2, 2), "spatial_scale": 1}
    g.returning(
        g.ROIPooling(*inputs, **common), g._contrib_ROIAlign(*inputs, **common, sample_ratio=2)
    )
    model, rois = g.model(), g.inputs["x1"]
    for result in model(maps, rois):
        assert ((result >= 0) & (result <= 1.001)).all()
        assert not result[~np.isin(rois[:, 0], (0, 1))].any()
    assert [x.shape for x in model(maps, rois[:0])] == [(0, 1, 2, 2)] * 2


@pytest.mark.slow
def test_a_region_of_absurd_size_is_an_error():
    g = Graph()
    inputs = g.input(g.normal(1, 1, 4, 4)), g.input(np.float32([[0, 0, 0, np.inf, 3]]))
    model = g.returning(g._contrib_ROIAlign(*inputs, pooled_size=(2, 2), spatial_scale=1)).model()
    with pytest.raises(convertkit.BadInput, match="samples across"):
        model(**g.inputs)


@pytest.mark.parametrize(
    ("op", "shapes", "attrs", "cause"),
    [
        ("_contrib_box_nms", [(3, 6)], {"score_index": 2}, "different columns"),
        ("_contrib_box_nms", [(3, 5)], {}, "column 5 is out of range"),
        ("_contrib_box_decode", [(2, 3, 4), (2, 3, 4)], {}, "must be equal"),
        ("_contrib_MultiBoxPrior", [(1, 1, 2, 2)], {"offsets": (2, 0)}, "from 0 to 1"),
        ("_contrib_Proposal", [(1, 6, 2, 2), (1, 12, 2, 2), (1, 3)], {}, "must have the shape"),
        (
            "_contrib_PSROIPooling",
            [(1, 8, 4, 4), (1, 5)],
            {"spatial_scale": 1, "output_dim": 1, "pooled_size": 3},
            "must have 9 channels",
        ),
    ],
)
def test_refusals(op, shapes, attrs, cause):
    g = Graph()
    g.returning(g.node(op, *(g.input(g.normal(*shape)) for shape in shapes), **attrs))
    with pytest.raises(convertkit.CheckFailed, match=cause):
        g.model()
