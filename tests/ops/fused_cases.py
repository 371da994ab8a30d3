"""Single fused nodes, in each form that MXNet 1.9.1 or 2.0 can run."""

import numpy as np

from tests.graphs import Graph

RELU = ("Activation", {"act_type": "relu"})
TANH = ("Activation", {"act_type": "tanh"})
SIGMOID = ("Activation", {"act_type": "sigmoid"})
GELU = ("LeakyReLU", {"act_type": "gelu"})
LEAKY = ("LeakyReLU", {"act_type": "leaky", "slope": 0.125})
CLIP = ("clip", {"a_min": 0, "a_max": 2})
OUTPUTS = {
    "bytes": {"min_calib_range": -2.3, "max_calib_range": 4.1},
    "floats": {"enable_float_output": True},
    "sums": {},
}


class Cases(Graph):
    """Each method adds a node and returns its outputs. `labels` has a description for each."""

    def __init__(self, mxnet_1):
        super().__init__(numpy_shapes=not mxnet_1)
        self.mxnet_1, self.labels = mxnet_1, []

    def document(self):
        document = super().document()
        document["attrs"]["mxnet_version"] = ["int", 10901 if self.mxnet_1 else 20000]
        return document

    def values(self, dtype, *shape):
        if dtype == "float32":
            return self.normal(*shape)
        return self.random.integers(-127 * (dtype != "uint8"), 128, shape).astype(dtype)

    def data(self, dtype, *shape, dims=None):
        dims = dims or ",".join(["batch", *map(str, shape[1:])])
        return self.input(self.values(dtype, *shape), dims)

    def constant(self, array):
        name = f"w{len(self.weights)}"
        self.weights[name] = array
        return self.variable(name)

    def span(self, dtype, magnitude):
        ends = (0 if dtype == "uint8" else -magnitude, magnitude)
        return [self.constant(np.float32([end])) for end in ends]

    def fuse(self, op, inputs, kind, out, label, inner=None, **flags):
        if kind != "float32":
            flags |= {"quantized": True, **OUTPUTS[out]}
        name = f"_sg_{'mkldnn' if self.mxnet_1 else 'onednn'}_{op}"
        node, _ = self.node(name, *inputs, subgraphs=[inner] if inner else [], **flags)
        for n in range(1 if kind == "float32" or out == "floats" else 3):
            self.returning((node, n))
            self.labels.append(f"output {n} of {op} from {kind} to {out}, {label}")

    def conv(self, kind, out="bytes", norm=None, act=None, addend=None, post=None, **settings):
        label = f"{norm=} {act=} {addend=} {post=} {settings}"
        settings = {"kernel": (3, 3), "pad": (1, 1), "num_filter": 8, **settings}
        inner, space = Graph(self.numpy_shapes), (5, 4, 3)[: len(settings["kernel"])]
        weight = self.normal(8, 8 // settings.get("num_group", 1), *settings["kernel"]) / 8
        inputs = [self.data(kind, 2, 8, *space), self.constant(weight)]
        inputs += [] if settings.get("no_bias") else [self.weight(8)]
        variables = [inner.variable(f"v{n}") for n in range(len(inputs))]
        x = inner.Convolution(*variables, **settings)
        if norm is not None:
            inputs += [self.constant(self.normal(8)) for _ in range(3)]
            inputs.append(self.constant(abs(self.normal(8)) + 0.5))
            x = inner.BatchNorm(x, *(inner.variable(f"n{n}") for n in range(4)), **norm)
        x = inner.node(act[0], x, **act[1]) if act else x
        spans, flags = self.span(kind, 1.7), {"with_bn": norm is not None, "with_act": bool(act)}
        if addend == "data":
            x = inner.elemwise_add(x, variables[0])
            flags |= {"with_sum": True, "dedup_sum": True}
        elif addend:
            inputs.append(self.data(addend, 2, 8, *space))
            spans += self.span(addend, 1.3)
            x = inner.elemwise_add(x, inner.variable("addend"))
            flags["with_sum"] = True
        if post:
            x = inner.node(post[0], x, **post[1])
            flags["with_postsum_act"] = True
        inputs += [] if kind == "float32" else spans
        self.fuse("conv", inputs, kind, out, label, inner.returning(x), **flags)

    def fc(self, kind, out="bytes", act=None, addend=None, channels=False, bias=0.6, **settings):
        """`bias` is the magnitude of the bias, `None`, or "int32" for one in the sums' units."""
        label = f"{act=} {addend=} {channels=} {bias=} {settings}"
        inner, encoded = Graph(self.numpy_shapes), kind != "float32" and not channels
        flat = settings.get("flatten", True)
        shape = (24, 48 if flat else 16)
        weight = self.values("int8", *shape) if encoded else self.normal(*shape) / 6
        inputs = [self.data(kind, 2, 3, 16), self.constant(weight)]
        spans = self.span(kind, 1.7) + (self.span("int8", 0.4) if encoded else [])
        if bias and encoded:
            inputs.append(self.constant(self.values("int32" if bias == "int32" else "int8", 24)))
            spans += self.span("int8", 1 if bias == "int32" else bias)
        elif bias:
            inputs.append(self.constant(self.normal(24) * np.float32(bias)))
        variables = [inner.variable(f"v{n}") for n in range(len(inputs))]
        x = inner.FullyConnected(*variables, num_hidden=24, no_bias=not bias, **settings)
        x = inner.node(act[0], x, **act[1]) if act else x
        flags = {"with_eltwise": bool(act)} | ({"channel_wise_quantize": True} if channels else {})
        if addend:
            inputs.append(self.data(addend, *((2, 24) if flat else (2, 3, 24))))
            spans += [] if addend == "float32" else self.span(addend, 1.3)
            x = inner.elemwise_add(x, inner.variable("addend"))
            flags["with_sum"] = True
        inputs += [] if kind == "float32" else spans
        self.fuse("fully_connected", inputs, kind, out, label, inner.returning(x), **flags)

    def projections(self, kind):
        if self.mxnet_1:
            return self.data(kind, 5, 2, 54, dims="length,batch,54")
        return self.data(kind, 2, 5, 54, dims="batch,length,54")

    def original(self, op, inputs):
        """MXNet 1.x keeps the operator that it replaced as a subgraph."""
        if not self.mxnet_1:
            return None
        inner = Graph(self.numpy_shapes)
        variables = [inner.variable(f"v{n}") for n in range(inputs)]
        return inner.returning(inner.node(f"_contrib_interleaved_matmul_{op}", *variables, heads=3))

    def scores(self, kind, out="bytes"):
        inputs = [self.projections(kind), *([] if kind == "float32" else self.span(kind, 1.7))]
        self.fuse("selfatt_qk", inputs, kind, out, "", self.original("selfatt_qk", 1), heads=3)

    def attended(self, kind, out="bytes"):
        floats = kind == "float32"
        weights = self.data(kind, 2, 3, 5, 5, dims="batch,3,length,length")
        pairs = [(weights, self.span(kind, 0.9))]
        pairs.append((self.projections(kind if floats else "int8"), self.span("int8", 1.7)))
        if self.mxnet_1:
            pairs = [pairs[1], (self.Reshape(weights, shape=(-3, 0, 0)), pairs[0][1])]
        inputs = [x for x, _ in pairs] + ([] if floats else pairs[0][1] + pairs[1][1])
        self.fuse(
            "selfatt_valatt", inputs, kind, out, "", self.original("selfatt_valatt", 2), heads=3
        )

    def product(self, kind, out="bytes", **flags):
        other = kind if kind == "float32" else "int8"
        inputs = [self.data(kind, 2, 6, 6), self.data(other, 2, 6, 6)]
        inputs += [] if kind == "float32" else self.span(kind, 1.7) + self.span(other, 0.9)
        self.fuse("batch_dot", inputs, kind, out, flags, **flags)


def convolutions(g):
    g.conv("float32", norm={"fix_gamma": False}, act=GELU)
    g.conv("float32", addend="float32", post=RELU, no_bias=True, norm={})
    g.conv("uint8", norm={"fix_gamma": False, "eps": 1e-5}, act=RELU, stride=(2, 1))
    g.conv("int8", no_bias=True, dilate=(2, 1))
    g.conv("int8", act=CLIP, num_group=8)
    g.conv("uint8", num_group=2)
    g.conv("int8", num_group=2)
    g.conv("uint8", act=LEAKY, kernel=(1, 2, 2), pad=(0, 1, 0))
    g.conv("uint8", "sums", act=RELU)
    g.conv("int8", "sums", addend="int8")
    g.conv("int8", addend="int8", post=RELU)
    g.conv("int8", addend="uint8", post=RELU)
    g.conv("uint8", addend="uint8")
    g.conv("uint8", act=RELU, addend="int8")
    if not g.mxnet_1:
        g.conv("int8", addend="data")
        g.conv("int8", act=SIGMOID)
        g.conv("uint8", "floats", act=TANH, addend="int8")
    return g


def dense_layers(g):
    g.fc("float32", act=GELU, flatten=False)
    g.fc("float32", act=("square", {}), bias=None)
    g.fc("int8", flatten=False)
    g.fc("uint8", act=RELU)
    g.fc("int8", act=LEAKY)
    g.fc("int8", act=GELU, channels=True, flatten=False)
    g.fc("int8", "floats", act=CLIP, bias=None)
    g.fc("uint8", "floats", channels=True)
    g.fc("int8", "floats", channels=True, bias=1e5)
    g.fc("int8", "floats", bias=1e5)
    g.fc("uint8", "sums")
    g.fc("int8", "sums", bias=None)
    if not g.mxnet_1:
        g.fc("float32", addend="float32")
        g.fc("int8", bias="int32")
        g.fc("int8", addend="int8")
        g.fc("int8", addend="uint8")
        g.fc("int8", "sums", addend="int8")
        g.fc("int8", "floats", addend="float32", flatten=False)
    return g


def products(g):
    g.scores("float32")
    g.attended("float32")
    for out in OUTPUTS:
        g.attended("uint8", out)
        if out != "sums":
            g.scores("int8", out)
        if not g.mxnet_1:
            g.product("uint8" if out == "sums" else "int8", out, transpose_b=out == "floats")
    if not g.mxnet_1:
        g.product("float32", transpose_a=True)
    return g
