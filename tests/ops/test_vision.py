"""What the rows in tables/vision.py cannot show."""

import numpy as np
import pytest

import convertkit
from convertkit.graph.symbol import parse_graph
from convertkit.importer.walker import import_graph
from convertkit.ir.tensor import Input, Tensor
from convertkit.tracer.environments import GLUONNLP_0
from tests.graphs import Graph, assert_close
from tests.ops.rows import real

MAPS, IMAGE = real(1, 2, 5, 6), real(5, 6, 3)
RESIZE = "_contrib_BilinearResize2D"


@pytest.mark.parametrize(
    ("op", "arrays", "attrs", "cause"),
    [
        (
            "UpSampling",
            [MAPS, real(2, 1, 4, 4)],
            {"scale": 2, "sample_type": "bilinear"},
            "num_filter",
        ),
        ("UpSampling", [MAPS, real(1, 2, 5, 3)], {"scale": 2, "sample_type": "nearest"}, "equal"),
        ("Crop", [MAPS], {"h_w": (3, 3), "offset": (3, 0)}, "must fit"),
        ("LRN", [MAPS], {"nsize": 4}, "odd"),
        (RESIZE, [MAPS], {"scale_height": 2}, "scale_width"),
        (RESIZE, [MAPS], {"height": 40000}, "32767"),
        ("Pooling", [MAPS], {"kernel": (2, 2), "pooling_convention": "same"}, "one dimension"),
        ("im2col", [IMAGE], {"kernel": (2,)}, "two dimensions"),
        (
            "GridGenerator",
            [real(1, 6)],
            {"transform_type": "affine", "target_shape": (1, 4)},
            "least",
        ),
        ("_image_crop", [IMAGE], {"x": -1, "y": 0, "width": 2, "height": 2}, "must fit"),
        ("_image_resize", [IMAGE.astype("uint8")], {"size": 3, "interp": 2}, "float32"),
        ("_image_normalize", [IMAGE], {"mean": (1, 2, 3)}, "each channel"),
    ],
)
def test_refusals(op, arrays, attrs, cause):
    g = Graph()
    g.returning(g.node(op, *map(g.input, arrays), **attrs))
    variables = {name: Tensor(x.shape, x.dtype.name, Input()) for name, x in g.inputs.items()}
    with pytest.raises(convertkit.CheckFailed, match=cause):
        import_graph(parse_graph(g.document()), variables)


def test_no_position_reads_out_of_bounds():
    g = Graph()
    wild = np.resize(np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -9]), (1, 2, 5, 6))
    data, places = g.input(MAPS), g.input(wild)
    deformed = g._npx_deformable_convolution(
        data, places, g.weight(1, 2, 1, 1), kernel=(1, 1), num_filter=1, no_bias=True
    )
    sampled, convolved = g.returning(g.BilinearSampler(data, places), deformed).model()(**g.inputs)
    assert not np.nan_to_num(sampled).any()
    assert not convolved.any()


@pytest.mark.slow
def test_one_bundle_resizes_every_size():
    g = Graph()
    x = g.input(MAPS, "1,2,height,width")
    g.returning(
        g.node(RESIZE, x, scale_height=0.7, scale_width=1.3),
        g.node(RESIZE, x, scale_height=1.5, scale_width=0.5, mode="odd_scale", align_corners=False),
        g._contrib_AdaptiveAvgPooling2D(x, output_size=(3, 6), kernel=(1, 1)),
    )
    model = g.model()
    for size in range(2, 32):
        array = real(1, 2, size, 33 - size)
        assert_close(model(array), g.expected(x0=array))


@pytest.mark.slow
def test_same_pooling_matches_mxnet_without_onednn(tmp_path):
    g = Graph()
    x = g.input(real(2, 3, 9), "2,3,length")
    for kind in ("max", "avg"):
        for kernel, stride in ((3, 2), (2, 1), (2, 4)):
            window = {"kernel": (kernel,), "stride": (stride,), "pad": (0, 0, 0)}
            g.returning(g.Pooling(x, pool_type=kind, pooling_convention="same", **window))
    g.convert(tmp_path, verify=True, strict=True)


@pytest.mark.slow
def test_batch_norm_with_relu_has_a_reference(tmp_path):
    """MXNet has it only in oneDNN, which is otherwise turned off for references."""
    g = Graph()
    statistics = [g.weight(2) for _ in range(4)]
    g.weights["w3"] = np.abs(g.weights["w3"])
    g.returning(g._contrib_BatchNormWithReLU(g.input(MAPS), *statistics))
    g.convert(tmp_path, verify=True, strict=True)


@pytest.mark.network
@pytest.mark.slow
def test_names_and_defaults_of_mxnet_1(tmp_path):
    g = Graph(numpy_shapes=False)
    x, offset, mask = (g.input(real(2, channels, 5, 6)) for channels in (4, 36, 18))
    filters = g.weight(4, 2, 3, 3), g.weight(4)
    window = {"kernel": (3, 3), "pad": (1, 1), "num_filter": 4, "num_group": 2}
    g.returning(
        g._contrib_DeformableConvolution(x, offset, *filters, num_deformable_group=2, **window),
        g._contrib_ModulatedDeformableConvolution(
            x, offset, mask, *filters, num_deformable_group=2, **window
        ),
        g._contrib_AdaptiveAvgPooling2D(x),
    )
    g.convert(tmp_path, verify=True, strict=True, python=GLUONNLP_0.python())
