"""Resizing, sampling, patches and image transforms.

Rows that are slow to compile with every size symbolic are `fixed`.
"""

import numpy as np

from tests.ops.rows import each, family, real, whole

X = real(2, 3, 7, 10)

row = family("resizing")
row("UpSampling", X, scale=3, sample_type="nearest", num_args=1, num_filter=8)
for mode in ("concat", "sum"):
    PYRAMID = real(2, 3, 4, 6), real(2, 3, 2, 3), real(2, 3, 8, 12)
    row("UpSampling", *PYRAMID, scale=2, sample_type="nearest", num_args=3, multi_input_mode=mode)
for scale, side in ((2, 4), (3, 5)):
    WEIGHT = real(3, 1, side, side)
    row(
        "UpSampling",
        X,
        WEIGHT,
        scale=scale,
        sample_type="bilinear",
        num_filter=3,
        num_args=2,
        fixed=True,
    )
row("Crop", X, num_args=1, h_w=(3, 4), offset=(4, 1))
row("Crop", X, real(1, 1, 4, 5), num_args=2, center_crop=True, offset=(9, 9))
for size in (1, (3, 4), (7, 5), 11):
    row("_contrib_AdaptiveAvgPooling2D", X, output_size=size, kernel=(1, 1))
RESIZE = "_contrib_BilinearResize2D"
row(RESIZE, X, height=13, width=4)
row(RESIZE, X, height=1, width=23, align_corners=False, scale_width=2)
row(RESIZE, X, scale_height=1.5, scale_width=0.7)
row(RESIZE, X, scale_height=2, scale_width=0.5, mode="odd_scale")
row(RESIZE, X.astype("float64"), real(1, 1, 9, 4, dtype="float64"), mode="like")
for mode in ("to_even_down", "to_even_up", "to_odd_down", "to_odd_up"):
    row(RESIZE, X, mode=mode)
row(RESIZE, np.float32([[[[1, np.inf], [2, 3]]]]), height=2, width=2)
for align in (True, False):  # so wide that a position which is rounded otherwise shows
    row(RESIZE, real(1, 2, 2, 3001), height=3, width=4567, align_corners=align)

row = family("sampling")
GRID = real(2, 2, 4, 5, lo=-1.4, hi=1.4)
GRID[0, :, 0] = [-1, 1, 0, 1e9, -1e9]
row("BilinearSampler", X, GRID)
row("BilinearSampler", X.astype("float64"), GRID.astype("float64"), cudnn_off=True)
row("GridGenerator", real(2, 6), transform_type="affine", target_shape=(4, 5))
row("GridGenerator", real(3, 2, 4, 5), transform_type="warp")
row(
    "SpatialTransformer",
    X,
    real(2, 6) / 3,
    transform_type="affine",
    sampler_type="bilinear",
    target_shape=(4, 9),
)
row("LRN", real(2, 7, 3, 4), nsize=5, alpha=0.1, beta=0.6, knorm=1)
row("LRN", X, nsize=9)
SAME = {"pooling_convention": "same", "pad": (0, 0, 0)}  # oneDNN fails on max and avg
row("Pooling", real(2, 3, 9), kernel=(3,), stride=(2,), pool_type="sum", **SAME)
STATISTICS = real(3), real(3), real(3), real(3, lo=0.1, hi=2)
row("_contrib_BatchNormWithReLU", X, *STATISTICS)
row("_contrib_BatchNormWithReLU", X, *STATISTICS, fix_gamma=False, eps=0.1)
row("CuDNNBatchNorm", X, *STATISTICS, like="BatchNorm", fix_gamma=False)

row = family("patches")
WINDOW = {"kernel": (2, 3), "stride": (2, 1), "dilate": (1, 2), "pad": (1, 0)}  # 4 x 6 steps on X
row("im2col", X, **WINDOW)
row("col2im", real(2, 18, 24), output_size=(7, 10), **WINDOW)
row("col2im", real(1, 8, 6), output_size=(3, 4), kernel=(2, 2))
FOUR, GROUPS = real(2, 4, 7, 10), {"num_filter": 6, "num_group": 2, "num_deformable_group": 2}
HALVES = whole(2, 18, 5, 8, dtype="float32") / 2  # lands exactly on pixels and on the borders
PLAIN = {"kernel": (3, 3), "num_filter": 2, "no_bias": True}
DEFORMABLE, MODULATED = "_npx_deformable_convolution", "_npx_modulated_deformable_convolution"
OFFSET, FILTERS = real(2, 24, 4, 6), (real(6, 2, 2, 3), real(6))
row(DEFORMABLE, FOUR, OFFSET, *FILTERS, **WINDOW, **GROUPS, fixed=True)
row(MODULATED, FOUR, OFFSET, real(2, 12, 4, 6), *FILTERS, **WINDOW, **GROUPS, fixed=True)
row("_contrib_DeformableConvolution", X, HALVES, real(2, 3, 3, 3), like=DEFORMABLE, **PLAIN)
row(
    "_contrib_ModulatedDeformableConvolution",
    *(X, HALVES, real(2, 9, 5, 8), real(2, 3, 3, 3)),
    like=MODULATED,
    **PLAIN,
)
row("Correlation", X, real(*X.shape))
row(
    "Correlation",
    *(X, real(*X.shape)),
    kernel_size=3,
    max_displacement=3,
    stride1=2,
    stride2=2,
    pad_size=3,
    is_multiply=False,
    fixed=True,
)

row = family("image")
BYTES, IMAGE = whole(14, 22, 3, dtype="uint8", lo=0, hi=256), real(7, 10, 3)
BATCH = whole(2, 9, 5, 3, dtype="uint8", lo=0, hi=256)
row("_image_to_tensor", BATCH)
row(each("_image_{}", "to_tensor flip_left_right flip_top_bottom"), IMAGE)
row("_image_normalize", X, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
row("_image_normalize", whole(3, 4, 5, lo=-99, hi=99), mean=0.5, std=2)
row("_image_crop", BATCH, x=1, y=2, width=4, height=3)
row("_image_crop", IMAGE, x=0, y=2, width=4, height=5)
for image in (BYTES, IMAGE):
    row("_image_adjust_lighting", image, alpha=(0.9, -2, 0.3))
row("_image_resize", BYTES, size=(37, 33))
row("_image_resize", BYTES, size=(11, 7))  # OpenCV has another routine for exact halves
row("_image_resize", BATCH, size=4, keep_ratio=True)
row("_image_resize", BYTES, size=(46, 34), interp=0)
row("_image_resize", IMAGE, size=9)
for interp in (2, 3, 4):
    row("_image_resize", IMAGE, size=(4, 12), interp=interp, fixed=True)
row("_image_resize", IMAGE, size=(3, 5), interp=3, fixed=True)
row("_cvimresize", IMAGE, w=23, h=3)
MARGINS = {"top": 1, "bot": 9, "left": 12, "right": 0}
for kind in range(5):
    row("_cvcopyMakeBorder", IMAGE, **MARGINS, type=kind)
row("_cvcopyMakeBorder", BYTES, **MARGINS, values=(2.5, 300, -4, 0))
row("_cvcopyMakeBorder", real(2, 3, 4), **MARGINS, value=1.5)
