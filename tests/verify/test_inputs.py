"""What a bundle is verified on, and what of the user's stays out of it."""

import re
import textwrap

import numpy as np
import pytest

import convertkit
from convertkit.verify.stored import verify_bundle
from tests.conftest import BERT_TEXT, ROOT, convert_tiny
from tests.graphs import Graph

SENTENCES = (ROOT / "convertkit/verify/sentences.txt").read_text().lower()
TOKENS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *sorted({*re.findall(r"\w+", SENTENCES)})]


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    folder, g = tmp_path_factory.mktemp("text"), Graph()
    ids = g.input(np.ones((2, 3), np.int32), "batch,seq", "ids")
    x = g.Embedding(ids, g.weight(len(TOKENS), 8), input_dim=len(TOKENS), output_dim=8)
    lengths = g.input(np.int32([3, 2]), "batch", "length")
    g.returning(g.sum(g.SequenceMask(x, lengths, use_sequence_length=True, axis=1), axis=1))
    (folder / "vocab.txt").write_text("\n".join(TOKENS))
    (folder / "seen.txt").write_text("".join(f"the {word} left\n" for word in TOKENS[20:52]))
    options = {"head": "classify", "vocab": folder / "vocab.txt", "samples": folder / "seen.txt"}
    return g.convert(folder, verify=True, dims=["seq=0..300"], settings=BERT_TEXT, **options)


def test_a_model_with_a_tokenizer_is_verified_on_sentences(text_model):
    rows = text_model.manifest["verification"]["outputs"]
    assert {row["origin"] for row in rows} == {"sentences", "samples"}
    stored = np.load(text_model.bundle / "reference.npz")
    words = [TOKENS[x] for x in stored["case0.input0"][0]]
    assert words == "[CLS] the ferry left the harbour at dawn [SEP]".split()
    assert max(stored[key].shape[1] for key in stored if key.endswith("input0")) == 300


def test_verify_refuses_samples_that_it_could_check_only_in_part(text_model):
    seen = text_model.bundle.parent / "seen.txt"
    rows = verify_bundle(text_model.bundle, samples=seen)["outputs"]
    assert sum(row["rows"] for row in rows if row["origin"] == "samples") == 32
    more = seen.with_name("more.txt")
    more.write_text(seen.read_text() + "rain\n")
    with pytest.raises(convertkit.BadInput, match="no results to compare with for some of"):
        verify_bundle(text_model.bundle, samples=more)


def test_a_factorys_example_is_checked_and_not_stored(tmp_path):
    (tmp_path / "net.py").write_text(
        textwrap.dedent("""
        import mxnet as mx

        class Net(mx.gluon.HybridBlock):
            def __init__(self):
                super().__init__()
                self.table = mx.gluon.nn.Embedding(100_000, 2)

            def forward(self, ids, amounts):
                return self.table(ids).sum(axis=2) * 0 + amounts

        def make():
            net = Net()
            net.initialize()
            ids = mx.np.array([[90210, 31337, 77777]], dtype="int32")
            return net, (ids, mx.np.array([[1234.5, -42.25, 0.015625]]))
        """)
    )
    result = convertkit.convert(f"{tmp_path / 'net.py'}:make", output=tmp_path / "out")
    rows = result.manifest["verification"]["outputs"]
    assert {row["origin"] for row in rows} == {"made-up", "example"}
    stored = np.load(result.bundle / "reference.npz")
    values = np.concatenate([stored[key].astype(float).reshape(-1) for key in stored])
    assert not np.isin([90210, 31337, 77777, 1234.5, -42.25, 0.015625], values).any()
    assert stored["case0.input0"].max() > 1000


@pytest.mark.slow
def test_a_head_that_ranks_masked_positions_passes(tmp_path):
    result = convert_tiny(tmp_path, "electra", {"qa_units": 16, "num_layers": 1}, head="qa")
    names = {row["output"] for row in result.manifest["verification"]["outputs"]}
    assert {"start_top_index", "end_top_index"} <= names
