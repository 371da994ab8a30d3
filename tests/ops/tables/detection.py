"""Boxes, non-maximum suppression, region proposals and pooling over regions."""

import numpy as np

from tests.ops.rows import family

RANDOM = np.random.default_rng(1)


def uniform(*shape, lo=0.0, hi=1.0):
    return RANDOM.uniform(lo, hi, shape).astype("float32")


def corners(*shape):
    """Boxes that often overlap. A few are inside out, and a few start below 0."""
    start = uniform(*shape, 2, lo=-0.1, hi=0.4)
    return np.concatenate([start, start + uniform(*shape, 2, lo=-0.05, hi=0.7)], axis=-1)


def detections(*shape):
    """Rows of class, score and box. Many scores are equal, and some are not valid."""
    labels, scores = RANDOM.integers(-1, 3, (*shape, 1)), uniform(*shape, 1, lo=-0.2).round(1)
    return np.concatenate([labels, scores, corners(*shape)], axis=-1).astype("float32")


row = family("boxes")
row("_contrib_box_iou", corners(2, 3), corners(5))
row("_contrib_box_iou", corners(3), corners(2, 5), format="center", fixed=True)
OFFSETS, ANCHORS = uniform(2, 9, 4, lo=-2, hi=2), corners(1, 9)
row("_contrib_box_decode", OFFSETS, ANCHORS, fixed=True)
row(
    "_contrib_box_decode",
    *(OFFSETS.astype("float64"), ANCHORS.astype("float64")),
    **{"std0": 0.1, "std1": 0.2, "std2": 0.3, "std3": 0.4, "clip": 0.3, "format": "corner"},
)
row(
    "_contrib_box_encode",
    RANDOM.integers(-1, 2, (2, 9)).astype("float32"),
    RANDOM.integers(0, 3, (2, 9)).astype("float32"),
    *(corners(2, 9), corners(2, 3), uniform(4), uniform(4, lo=0.1)),
    outputs=2,
)
IMAGE = uniform(2, 3, 5, 7)
row("_contrib_MultiBoxPrior", IMAGE, sizes=(0.2, 0.7), ratios=(2, 1, 0.5), clip=True)
row("_contrib_MultiBoxPrior", IMAGE, steps=(0.1, 0.3), offsets=(0, 0.7), fixed=True)

row = family("suppression", symbolic=False)
symbolic_row = family("suppression-sizes")
FOUND = detections(3, 90)
FOUND[1, :, 1], FOUND[2, 5, 1] = -1, np.nan
symbolic_row("_contrib_box_nms", FOUND, id_index=0, topk=70, overlap_thresh=0.3, valid_thresh=0.1)
row("_contrib_box_nms", FOUND[0], topk=0, out_format="center")
row("_contrib_box_nms", FOUND[1])
row(
    "_contrib_box_nms",
    detections(2, 2, 20).astype("float64"),
    **{"id_index": 0, "background_id": 1, "force_suppress": True, "out_format": "center"},
)
row(
    "_contrib_box_nms",
    np.roll(detections(20), -2, axis=-1),
    **{"coord_start": 0, "score_index": 5, "in_format": "center", "valid_thresh": -1, "topk": 99},
)
HEADS = uniform(2, 4, 30).round(1), uniform(2, 120, lo=-2, hi=2), corners(1, 30)
symbolic_row("_contrib_MultiBoxDetection", *HEADS, threshold=0.65, nms_topk=9, nms_threshold=0.2)
row("_contrib_MultiBoxDetection", *HEADS, force_suppress=True, clip=False, background_id=2)
row("_contrib_MultiBoxDetection", *HEADS, threshold=0.7, nms_threshold=0, variances=(1, 2, 0.3, 1))
SCORES = uniform(2, 5, 7).round(1)
row("_contrib_bipartite_matching", SCORES, outputs=2, threshold=0.6)
row("_contrib_bipartite_matching", SCORES[0].T, outputs=2, threshold=0.5, is_ascend=True, topk=2)

row = family("proposals")
RPN = (
    uniform(2, 12, 5, 7).round(2),
    uniform(2, 24, 5, 7, lo=-1),
    np.float32([[40, 56, 1], [30, 41, 2]]),
)
ANCHORING = {"feature_stride": 8, "scales": (1, 2.5), "ratios": (0.5, 1, 2), "rpn_min_size": 6}
row(
    "_contrib_MultiProposal",
    *RPN,
    outputs=2,
    **ANCHORING,
    **{"output_score": True, "rpn_pre_nms_top_n": 100, "rpn_post_nms_top_n": 40, "threshold": 0.4},
)
row(
    "_contrib_Proposal",
    *(x[1:] for x in RPN),
    fixed=True,
    **ANCHORING,
    iou_loss=True,
    rpn_pre_nms_top_n=-1,
)

row = family("regions", symbolic=False)
symbolic_row = family("regions-sizes")
MAPS = uniform(2, 18, 9, 11, lo=-1)
# Inside, over each edge, off the map, on whole and half pixels, and tiny.
REGIONS = np.float32(
    [
        [0, 1.2, 2.7, 15.1, 12.3],
        [1, -7, -5, 9, 8],
        [1, 10, 6, 40, 31],
        [0, 50, 50, 60, 60],
        [1, 0, 0, 21, 17],
        [0, 3, 5, 13, 11],
        [1, 4.1, 4.1, 4.3, 4.2],
    ]
)
MALFORMED = np.concatenate([REGIONS, np.float32([[0, 9, 9, 2, 3]])])
SHRUNK = {"pooled_size": (2, 3), "spatial_scale": 0.5}
symbolic_row("_contrib_ROIAlign", MAPS[:, :3], MALFORMED, **SHRUNK)
row(
    "_contrib_ROIAlign",
    MAPS,
    REGIONS,
    **SHRUNK,
    sample_ratio=2,
    aligned=True,
    position_sensitive=True,
)
STRAY = np.concatenate([MALFORMED, np.float32([[-1, 0, 0, 9, 9], [2, 0, 0, 9, 9]])])
symbolic_row("ROIPooling", np.where(MAPS > 0.9, np.nan, MAPS)[:, :3], STRAY, **SHRUNK)
row("_contrib_PSROIPooling", MAPS, MALFORMED, spatial_scale=0.5, output_dim=2, pooled_size=3)
GROUPED = {"spatial_scale": 0.5, "output_dim": 4, "group_size": 2}
row("_contrib_PSROIPooling", MAPS, MALFORMED, **GROUPED, pooled_size=7)
row("_contrib_DeformablePSROIPooling", MAPS, MALFORMED, **GROUPED, pooled_size=3, no_trans=True)
row(
    "_contrib_DeformablePSROIPooling",
    *(MAPS, MALFORMED, uniform(8, 4, 2, 2, lo=-1)),
    **GROUPED,
    **{"pooled_size": 4, "part_size": 2, "sample_per_part": 2, "trans_std": 0.2},
)
ROTATED = np.concatenate([REGIONS, uniform(7, 1, lo=-180, hi=180)], axis=1)
row("_contrib_RROIAlign", MAPS[:, :3], ROTATED, **SHRUNK)
row("_contrib_RROIAlign", MAPS[:, :1], ROTATED, **SHRUNK, sampling_ratio=2)
