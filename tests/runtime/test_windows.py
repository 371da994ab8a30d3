"""SQuAD's windows and answers, on scores that are planted at chosen tokens."""

from types import SimpleNamespace

import numpy as np
import pytest

from convertkit.errors import BadInput
from convertkit.runtime.text import Text, predicting

SCRIPT = {"max_seq_length": 12, "doc_stride": 3, "max_query_length": 2, "n_best_size": 20}
PASSAGE = " ".join(f"w{n}" for n in range(12))
FIRST_TOKEN = 50


class Words(Text):
    """The word wN is token N, in BERT's layout."""

    def __init__(self, longest=64, **settings):
        self.settings = settings
        self.manifest = {
            "source": {"head": "qa", "settings": []},
            "inputs": [{"role": "ids", "bound": 60, "shape": [1, longest]}],
            "outputs": [],
            "dims": {},
        }

    def loaded(self):
        first, separator = {"ids": [FIRST_TOKEN]}, {"ids": [51]}
        single = [first, {"seq": "A"}, separator]
        return SimpleNamespace(
            tokenizer=SimpleNamespace(id_to_token="w{}".format),
            templates={"single": single, "pair": [*single, {"seq": "B"}, separator]},
            continuation=None,
            byte_level=False,
        )

    def pieces(self, text):
        return [int(word[1:]) for word in text.split()]


def answered(reader, starts, ends, question="w40 w41", **options):
    """Scores are by token, or by a window's number and a token."""
    asked = predicting.query(reader, question, PASSAGE, **options)
    readings = []
    for n, window in enumerate(asked.windows):
        rows = [[x.get((n, at), x.get(at, 0)) for x in (starts, ends)] for at in window.item.ids]
        readings.append(predicting.read_window(reader, asked, window, {"logits": np.array(rows)}))
    return predicting.result(reader, asked, readings)


def test_windows_have_the_scripts_width_and_stride():
    asked = predicting.query(Words(**SCRIPT), "w40 w41 w42", PASSAGE)
    assert [x.item.ids for x in asked.windows] == [
        [50, 40, 41, 51, *part, 51] for part in (range(7), range(3, 10), range(6, 12))
    ]
    assert [np.flatnonzero(x.may_start).tolist() for x in asked.windows] == [
        [0, 1, 2, 3, 4],
        [2, 3, 4],
        [2, 3, 4, 5],
    ]


def test_a_cut_question_marks_the_answer():
    assert answered(Words(**SCRIPT), {2: 5}, {3: 5}, "w40 w41 w42")["truncated"]
    assert "truncated" not in answered(Words(**SCRIPT), {2: 5}, {3: 5})


@pytest.mark.parametrize(
    ("settings", "starts", "ends", "want"),
    [
        ({}, {(0, 6): 9, 1: 5}, {6: 5}, "w1 w2 w3 w4 w5 w6"),  # w6 is at that window's edge
        ({}, {(1, 6): 9, 1: 5}, {6: 5}, "w6"),
        ({"context_of_next": True}, {(1, 4): 9, 1: 5}, {5: 5}, "w4 w5"),
        ({"context_of_next": True}, {11: 9, 10: 5}, {11: 5}, "w10 w11"),
        ({"max_answer_length": 2}, {1: 9, 3: 1}, {2: 1, 3: 5}, "w1 w2"),
        ({"n_best_size": 2}, {40: 9, 1: 2, 3: 1}, {2: 1, 3: 5, 41: 9}, "w1 w2 w3"),
        ({"n_best_size": 1}, {40: 9, 1: 2}, {3: 5}, ""),
    ],
)
def test_the_script_rules_some_spans_out(settings, starts, ends, want):
    assert answered(Words(**SCRIPT | settings), starts, ends)["answer"] == want


@pytest.mark.parametrize(
    ("threshold", "in_last_window", "want"),
    [(None, 7, "w1"), (0.0, 7, ""), (1.9, 7, ""), (2.0, 7, "w1"), (0.0, 4, "w1")],
)
def test_no_answer_must_lead_in_every_window(threshold, in_last_window, want):
    settings = {} if threshold is None else {"null_score_diff_threshold": threshold}
    starts = {1: 5, FIRST_TOKEN: 7, (2, FIRST_TOKEN): in_last_window}
    assert answered(Words(**SCRIPT | settings), starts, {1: 3, FIRST_TOKEN: 3})["answer"] == want


@pytest.mark.parametrize(("threshold", "want"), [(0.0, "w1 w2"), (-0.3, "w1 w2"), (-0.7, "")])
def test_a_head_that_scores_no_answer_is_held_to_the_threshold(threshold, want):
    reader = Words(null_score_diff_threshold=threshold)
    asked = predicting.query(reader, "w40", PASSAGE)
    outputs = {
        "start_top_index": np.float32([4]),
        "end_top_index": np.float32([[5]]),
        "start_top_logits": np.float32([-3]),
        "end_top_logits": np.float32([[-3]]),
        "answerable_logits": np.log([0.4, 0.6]),
    }
    reading = predicting.read_window(reader, asked, asked.windows[0], outputs)
    assert predicting.result(reader, asked, [reading])["answer"] == want


def test_windows_that_the_bundle_cannot_hold_need_truncate():
    reader = Words(longest=10, **SCRIPT)
    with pytest.raises(BadInput, match="windows of 12 tokens, and the model takes 10"):
        answered(reader, {1: 5}, {1: 5})
    assert answered(reader, {1: 5}, {1: 5}, truncate=True)["truncated"]


@pytest.mark.parametrize("room", [6, 7])
def test_a_pair_is_cut_as_the_scripts_cut_it(room):
    reader = Words(max_len=room + 3, odd_token_first=True)
    for sizes in np.ndindex(9, 9):
        want = [size + 1 for size in sizes]
        item = reader.encoded(*("w1 " * size for size in want))
        assert item.truncated == (sum(want) > room)
        while sum(want) > room:
            want[want[0] <= want[1]] -= 1
        assert [len(item.first), len(item.second)] == want


def test_cutting_at_max_len_does_not_excuse_a_bundle_that_takes_fewer():
    reader = Words(longest=8, max_len=10)
    with pytest.raises(BadInput, match="the model takes 8"):
        reader.encoded(PASSAGE)
    assert reader.encoded(PASSAGE, truncate=True).ids == [50, *range(6), 51]
