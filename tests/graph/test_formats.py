"""Our own parsers: what they must read, and that damage gives a message and nothing else."""

import contextlib
import json
import struct
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convertkit
from convertkit.graph import attributes, limits
from convertkit.graph.attributes import Ints
from convertkit.graph.params import read_params, write_arrays
from convertkit.graph.specs import InputSpec, parse_dims, parse_input
from convertkit.graph.symbol import parse_graph, read_graph
from convertkit.importer.walker import import_graph
from convertkit.ir.tensor import Input, Tensor
from convertkit.ops.registry import CONVERTERS
from tests.graphs import Graph, small_net
from tests.ops.operator_table import ROWS

MATRIX = np.float32([[0, 2, 0], [0, 0, 0], [5, 0, 6]])


def binary_list(*records, names=()):
    tail = b"".join(struct.pack("<Q", len(name)) + name for name in names)
    return (
        struct.pack("<QQQ", 0x112, 0, len(records))
        + b"".join(records)
        + struct.pack("<Q", len(names))
        + tail
    )


OLD = binary_list(
    struct.pack("<3I3i", 2, 3, 3, 1, 0, 0) + MATRIX.tobytes(),
    struct.pack("<Ii2q3i", 0xF993FAC8, 2, 3, 3, 1, 0, 0) + MATRIX.tobytes(),
    struct.pack("<I2i3i", 0xF993FACA, 0, 0, 1, 0, 12) + b"\xc0\x3f",
    struct.pack("<I2i", 0xF993FAC9, 0, 0),
    names=[b"arg:v0", b"aux:v1", b"bfloat16 scalar", b"no array"],
)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """What MXNet itself writes."""
    small_net().expected()
    import mxnet as mx

    mx.npx.reset_np()
    folder, dense = tmp_path_factory.mktemp("params"), mx.nd.array(MATRIX)
    arrays = {
        "dense": dense,
        "int": dense.astype("int64"),
        "csr": dense.tostype("csr"),
        "rows": dense.tostype("row_sparse"),
    }
    mx.nd.waitall()  # `save` reads the stored shape of a sparse array without waiting for it
    mx.nd.save(str(folder / "list"), arrays)
    handles = mx.base.c_handle_array(list(arrays.values()))
    mx.base.check_call(
        mx.base._LIB.MXNDArraySave(
            bytes(folder / "zip"), 4, handles, mx.base.c_str_array(list(arrays))
        )
    )
    return folder


@pytest.mark.parametrize("container", ["list", "zip"])
def test_dense_and_sparse_arrays(samples, container):
    found = {name: x.tolist() for name, x in read_params(samples / container).items()}
    assert found == dict.fromkeys(("dense", "int", "csr", "rows"), MATRIX.tolist())


def test_old_records_and_a_bare_array(tmp_path):
    (tmp_path / "old").write_bytes(OLD)
    assert {k: x.tolist() for k, x in read_params(tmp_path / "old").items()} == {
        "v0": MATRIX.tolist(),
        "v1": MATRIX.tolist(),
        "bfloat16 scalar": 1.5,
    }
    np.save(tmp_path / "one.npy", np.asfortranarray(MATRIX))
    assert read_params(tmp_path / "one.npy")["arr_0"].tolist() == MATRIX.tolist()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (OLD[:70], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (struct.pack("<QQQ", 0x112, 0, 2**60), "larger than the rest of the file"),
        (binary_list(struct.pack("<3I3i", 2, 2**31, 2**31, 1, 0, 0)), "over the limit"),
        (binary_list(struct.pack("<I", 10**9)), "dimensions is over the limit"),
        (b"PK\x03\x04 and then nothing", "not a zip file"),
        (b"<html>Not found</html>", "does not start like"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_weights(tmp_path, content, cause):
    (tmp_path / "net.params").write_bytes(content)
    with pytest.raises(convertkit.BadInput, match=f"net.params.*{cause}"):
        read_params(tmp_path / "net.params")


def test_a_pickle_is_not_loaded(tmp_path):
    np.savez(tmp_path / "net.npz", x=np.array([print], object))
    with pytest.raises(convertkit.BadInput, match="object is not a type"):
        read_params(tmp_path / "net.npz")


def test_an_archive_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "net.params", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(10**6))
    monkeypatch.setattr(limits, "PARAMS_BYTES", 10**5)
    with pytest.raises(convertkit.BadInput, match="unpacks to over the limit"):
        read_params(tmp_path / "net.params")


@settings(max_examples=600)
@given(st.data(), st.sampled_from(["list", "zip"]))
def test_mutated_weights_give_arrays_or_a_message(samples, data, container):
    content = bytearray((samples / container).read_bytes())
    for at, value in data.draw(
        st.lists(st.tuples(st.integers(0, len(content) - 1), st.integers(0, 255)), max_size=4)
    ):
        content[at] = value
    (samples / "mutant").unlink(missing_ok=True)
    (samples / "mutant").write_bytes(content[: data.draw(st.none() | st.integers(0, len(content)))])
    with contextlib.suppress(convertkit.BadInput):
        assert all(
            x.dtype.name in attributes.DTYPES for x in read_params(samples / "mutant").values()
        )


def test_any_name_survives_writing(tmp_path):
    write_arrays(tmp_path / "x", [("file", np.float32(1)), ("a b/é", MATRIX)])
    assert list(read_params(tmp_path / "x")) == ["file", "a b/é"]


def nested(depth):
    g = small_net()
    if depth:
        g.node("_cond", subgraphs=[nested(depth - 1)])
    return g


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(small_net().document())[:99], "cut short"),
        ("[" * 100000, "nested too deeply"),
        ('{"model_type": "bert"}', "not an MXNet symbol"),
        (
            '{"nodes": [{"op": "relu", "name": "a", "inputs": [[0, 0]]}], "heads": [[0, 0]]}',
            "node 'a'.*cycle",
        ),
        (json.dumps(nested(9).document()), "nested over the limit"),
        ('{"nodes": [' + "0," * limits.NODES + "0]}", "nodes is over the limit"),
    ],
    ids=range(6),
)
def test_damaged_graphs(tmp_path, text, cause):
    (tmp_path / "net.json").write_text(text)
    with pytest.raises(convertkit.BadInput, match=f"net.json.*{cause}"):
        read_graph(tmp_path / "net.json")


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "net.json").open("wb") as file:
        file.truncate(limits.GRAPH_BYTES + 1)
    with pytest.raises(convertkit.BadInput, match="over the limit"):
        read_graph(tmp_path / "net.json")


JSON = st.recursive(
    st.none() | st.integers(-2, 9) | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["op", "nodes", "axis"]), inner)
    ),
    max_leaves=5,
)


@settings(max_examples=400)
@given(st.data(), JSON)
def test_mutated_graphs_give_a_graph_or_a_message(data, value):
    holder = document = small_net().document()
    while True:
        key = data.draw(
            st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder)))
        )
        if not (
            isinstance(holder[key], list | dict)
            and holder[key]
            and data.draw(st.booleans() | st.just(True))
        ):
            break
        holder = holder[key]
    holder[key] = value
    with contextlib.suppress(convertkit.BadInput):
        graph = parse_graph(document)
        assert all(source < n for n, node in enumerate(graph.nodes) for source, _ in node.inputs)


ATTRIBUTE_TEXT = st.text("0123456789-.,()[] eLNoneTrueinf", max_size=9) | st.sampled_from(
    ["0", "-1", "9999999999", "(0,)", "()", "None", "(-5, 7)", "nan"]
)


@settings(max_examples=1500)
@given(
    st.data(), st.sampled_from([row for row in ROWS if CONVERTERS[row.op].schema]), ATTRIBUTE_TEXT
)
def test_any_attribute_converts_or_is_refused_with_a_reason(data, row, text):
    g = row.add_to(Graph())
    g.nodes[-1]["attrs"][data.draw(st.sampled_from(list(CONVERTERS[row.op].schema)))] = text
    variables = {name: Tensor(x.shape, x.dtype.name, Input()) for name, x in g.inputs.items()}
    try:
        outputs, _ = import_graph(parse_graph(g.document()), variables)
    except convertkit.CheckFailed as error:
        assert "the converter raised" not in str(error)
    else:
        assert all(size >= 0 for x in outputs for size in x.shape if isinstance(size, int))


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("1", bool, True),
        ("False", bool, False),
        ("(2L, 3L)", Ints, (2, 3)),
        ("[ ]", Ints, ()),
        ("-1", Ints, (-1,)),
        ("(None, 2,)", tuple[int | None, ...], (None, 2)),
        ("[[1,0],[2,1]]", tuple[Ints, ...], ((1, 0), (2, 1))),
        ("-inf", float, -np.inf),
        ("None", Ints | None, None),
    ],
)
def test_attribute_spellings(text, kind, value):
    assert attributes.parse(text, kind) == value


@pytest.mark.parametrize(
    "text", ["x=batch,3:int32", " x = batch , 3 : INT32 ", "x=(batch, 3):int32"]
)
def test_input_spellings(text):
    assert parse_input(text) == InputSpec("x", ("batch", 3), "int32")


@settings(max_examples=500)
@given(st.text("x=,:.0123456789 -()é²int32", max_size=14))
def test_any_input_text_parses_or_is_refused(text):
    with contextlib.suppress(convertkit.BadInput):
        assert parse_input(str(spec := parse_input(text))) == spec
    with contextlib.suppress(convertkit.BadInput):
        assert all(0 <= lo <= hi for lo, hi in parse_dims([text]).values())
