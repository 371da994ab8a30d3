"""`predict` on a model that packs its tokens: its batches, and the function that it alone calls."""

import numpy as np
import pytest

import convertkit
from convertkit.runtime.library import Library
from convertkit.runtime.text.batches import Batcher
from convertkit.runtime.text.predicting import OneBatch
from convertkit.runtime.text.tokenizing import Encoded
from convertkit.runtime.verify.checking import Mismatch, check
from convertkit.runtime.verify.reference import read_reference
from tests.conftest import convert_tiny
from tests.runtime.test_predict import TEXTS, TOKENS


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    (folder / "vocab.txt").write_text("\n".join(TOKENS))
    options = {"head": "tag", "labels": "O,B-X", "vocab": folder / "vocab.txt"}
    changes = {"vocab_size": len(TOKENS)}
    return convertkit.load(
        convert_tiny(folder, "bert", changes, settings={"lower": True}, **options)
    )


def test_predict_skips_what_a_call_with_arrays_computes(tagger, monkeypatch):
    batch, skipped = OneBatch(tagger.text, TEXTS, None), []
    inputs, run = batch.inputs(), Library.run_skipping
    (whole,), (skipping,) = tagger(**inputs), run(tagger.library, [*map(np.int32, inputs.values())])
    real = np.arange(whole.shape[1]) < inputs["valid_length"][:, None]
    np.testing.assert_allclose(skipping[real], whole[real], atol=1e-6)
    assert whole[~real].all() and not skipping[~real].any()
    assert "padding" not in tagger.manifest["outputs"][0]

    monkeypatch.setattr(Library, "run_skipping", lambda *x: skipped.append(x) or run(*x))
    for got, want in zip(tagger.predict(TEXTS), batch.read([whole]), strict=True):
        assert got["words"] == [pytest.approx(word, abs=1e-6) for word in want["words"]]
    assert len(skipped) == 1


def test_verification_covers_the_function_that_predict_calls(tagger, monkeypatch):
    cases, run = read_reference(tagger.folder, tagger.manifest), Library.run_skipping
    monkeypatch.setattr(Library, "run_skipping", lambda *x: [y + 0.1 for y in run(*x)])
    with pytest.raises(Mismatch, match="logits in predict"):
        check(tagger, cases)


@pytest.mark.parametrize(
    ("lengths", "size", "want"),
    [
        ([400] * 5, 32, [2, 2, 1]),
        ([100] * 11, 32, [11]),  # three would be too few for a batch of their own
        ([100] * 12, 32, [8, 4]),
        ([10] * 70, 32, [32, 32, 6]),
        ([100] * 11, 3, [3, 3, 3, 2]),
        ([2000, 5], 32, [1, 1]),
    ],
)
def test_batches_are_formed_by_tokens_within_the_limit_on_texts(tagger, lengths, size, want):
    batcher = Batcher(tagger.text)
    items = [Encoded([5] * n, [0] * n, range(n), range(0)) for n in lengths]
    groups = list(batcher.batches(items, size, batcher.token_budget(threads=2)))
    assert list(map(len, groups)) == want
    assert sorted(n for group in groups for n in group) == list(range(len(items)))
