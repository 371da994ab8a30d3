"""Verification lets detections change places only where their scores nearly tie."""

from dataclasses import replace

import numpy as np

from convertkit.graph.symbol import parse_graph
from convertkit.runtime.verify import reference
from convertkit.runtime.verify.comparison import compare
from convertkit.verify.choices import choice_behind
from tests.graphs import Graph

SCORES = np.float32([0.9, 0.5000001, 0.5, 0.4, -1])
TABLE = np.arange(60, dtype=np.float32).reshape(2, 5, 6)
TABLE[..., 1] = SCORES
BOXES = TABLE[..., 2:]


def expected_boxes():
    g = Graph()
    g.returning(g.slice_axis(g._contrib_box_nms(g.input(TABLE)), axis=2, begin=2, end=6))
    graph = parse_graph(g.document())
    return choice_behind(graph, graph.heads[0]).expected(BOXES, [TABLE, TABLE])


def test_only_near_ties_may_change_places():
    def passes(boxes):
        return compare(boxes, expected_boxes(), "fp32")["ok"]

    assert passes(BOXES)
    assert passes(BOXES[:, [0, 2, 1, 3, 4]])
    assert not passes(BOXES[:, [0, 1, 3, 2, 4]])
    assert not passes(BOXES[:, [0, 2, 2, 3, 4]])
    assert not passes(BOXES[:, [0, 2, 1, 3, 4]] + 0.1)
    assert not passes(BOXES[::-1])


def test_the_scores_are_stored(tmp_path, monkeypatch):
    boxes = expected_boxes()
    case = reference.Case({"x": TABLE}, [replace(boxes, tolerance=boxes.tolerance_in("fp32"))])
    np.savez(tmp_path / reference.REFERENCE, **dict(reference.stored_arrays([case])))
    monkeypatch.setattr(reference, "damage", lambda *_: [])
    manifest = {"checksums": [reference.REFERENCE], "inputs": [{"name": "x"}], "outputs": [{}]}
    (read,) = reference.read_reference(tmp_path, manifest)
    assert compare(BOXES[:, [0, 2, 1, 3, 4]], read.outputs[0], "fp32")["ok"]
