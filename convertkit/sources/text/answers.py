"""Settles where a bundle cuts its texts, and how it reads a passage for an answer.

A checkpoint of one of GluonNLP's scripts must answer as that script did, so the script's flags are
asked for where no log gives them. Any other source takes the same settings, and is never asked.
"""

from __future__ import annotations

import math
from typing import Annotated, cast

import pydantic

from convertkit.runtime.format.schema import TextSettings
from convertkit.sources.ledger import Ledger, Question
from convertkit.sources.source import Source

_Length = Annotated[int, pydantic.Field(ge=4, strict=True)]  # it includes the special tokens
_Count = Annotated[int, pydantic.Field(ge=1, strict=True)]
_Threshold = Annotated[float, pydantic.Field(allow_inf_nan=False)]

_CLASSIFIER_LENGTH = 128  # in finetune_classifier.py, run_glue.py and train_classification.py
_WORDS_LENGTH = 500  # in finetune_lm.py, the one that cuts whole words and pads nothing
_WINDOW_OF_0, _WINDOW_OF_1 = 384, 512  # in finetune_squad.py, and in 1.0's run_squad.py
_THRESHOLD = "null_score_diff_threshold"
_SQUAD_FLAGS = {
    "doc_stride": Question([128], "The script's --doc_stride: the tokens between windows' starts."),
    "max_query_length": Question([64], "The script's --max_query_length: where it cut a question."),
    "max_answer_length": Question([30], "The script's --max_answer_length, in tokens."),
    "n_best_size": Question([20], "The script's --n_best_size: the starts and ends that it tried."),
}
_PADDED_LENGTH = Question(
    [56],
    "The length to which the script padded or cut every text. It has no default: the script prints "
    'it as "maximum length (in tokens)", and 56 is only an example.',
)
_VERSION_2 = Question(
    [False, True], "Whether finetune_squad.py had --version_2, so that an answer can be empty."
)
_LEAD_OF_NO_ANSWER = Question(
    [0.0], 'With version_2: by how much "no answer" must outscore the best span.'
)
_LOG_PROBABILITY_OF_NO_ANSWER = Question(
    [0.0, round(math.log(0.5), 3)],
    'The answer is empty where the log-probability of "no answer" is above this. 0 is never, as in '
    "run_squad.py's predictions.json. Its revised_predictions.json has the mean of "
    "best_exact_thresh and best_f1_thresh, which are in best_results.json.",
)

SETTINGS = ("max_len", "max_seq_length", "version_2", _THRESHOLD, *_SQUAD_FLAGS)


def _length_question(source: Source, default: int, meaning: str) -> Question:
    """Offers the script's default, within the position table, and one other length."""
    table = min(source.bounds.values(), default=2 * default)
    first = min(default, table)
    choices = dict.fromkeys([first, table if table > first else max(first // 2, 4)])
    return Question(list(choices), f"{meaning} Any other number can be given too.")


def _cutting(source: Source) -> TextSettings:
    """Where texts are cut. Only the classifiers' scripts cut; the tagger's refuses long texts."""
    if (source.kind, source.head) == ("checkpoint", "classify"):
        reads_words = source.card and source.card.text.pieces == "words"
        default = _WORDS_LENGTH if reads_words else _CLASSIFIER_LENGTH
        meaning = "Where training cut its texts, in tokens, as with the script's --max_len."
        question = _length_question(source, default, meaning)
        length = source.ledger.decide("max_len", question, _Length)
    elif (length := source.ledger.known("max_len", _Length | None)) is None:
        return {}
    return {"max_len": length, "odd_token_first": source.kind != "huggingface"}


def _stated_window(ledger: Ledger) -> int | None:
    """The window's length, if it is known: `max_len`, or the SQuAD scripts' `max_seq_length`."""
    length: int | None = ledger.known("max_len", _Length) or ledger.known("max_seq_length", _Length)
    return length


def _stated_squad(ledger: Ledger) -> TextSettings:
    """The SQuAD settings that the user states. The runtime has defaults for the others."""
    found = {name: ledger.known(name, _Count) for name in _SQUAD_FLAGS}
    found["max_seq_length"] = _stated_window(ledger)
    if ledger.known("version_2", bool):
        found[_THRESHOLD] = ledger.known(_THRESHOLD, _Threshold, otherwise=0.0)
    return cast(TextSettings, {name: x for name, x in found.items() if x is not None})


def _threshold(ledger: Ledger, release: str | None, scores_no_answer: bool) -> float | None:
    """The score of "no answer" above which the answer is empty. None if it never is."""
    if scores_no_answer:  # 1.0's head does, and its script's flag is --version
        version_2 = ledger.known("version_2", bool)
        if version_2 is None:
            version_2 = ledger.known("version", _Threshold) != 1.1
        question, may_apply = _LOG_PROBABILITY_OF_NO_ANSWER, version_2
    else:
        version_2 = ledger.decide("version_2", _VERSION_2, bool)
        question, may_apply = _LEAD_OF_NO_ANSWER, version_2 or not ledger.is_known("version_2")
    stated = ledger.stated(lambda name, _: name == _THRESHOLD)
    if release == "v0.8" and not stated:  # its script takes the flag, and then compares with 0
        return 0.0 if version_2 else None
    threshold = ledger.decide(_THRESHOLD, question, _Threshold) if may_apply else None
    return threshold if version_2 else None


def _script_squad(source: Source) -> TextSettings:
    """The flags of the SQuAD script that trained the checkpoint."""
    assert source.card
    ledger, release = source.ledger, source.settings.get("release")
    ranks_spans = "answerable_logits" in source.main.outputs
    default = _WINDOW_OF_1 if source.card.release == "1.0" else _WINDOW_OF_0
    meaning = "The tokens of a window, with its question: the script's --max_seq_length."
    question = _length_question(source, default, meaning)
    found = {"max_seq_length": _stated_window(ledger) or ledger.decide("max_len", question)}
    for name, flag in _SQUAD_FLAGS.items():
        if not (ranks_spans and name == "n_best_size"):  # that head gives only its best
            found[name] = ledger.decide(name, flag, _Count)
    if release in ("v0.9", "v0.10"):
        found["context_of_next"] = True
    if (threshold := _threshold(ledger, release, ranks_spans)) is not None:
        found[_THRESHOLD] = threshold
    return cast(TextSettings, found)


def answer_settings(source: Source) -> TextSettings:
    """The settings that shape the answers, for a source that already has its tokenizer."""
    is_checkpoint = source.kind == "checkpoint"
    if source.card and (width := source.card.text.pad_to):
        # The padded length is a setting of the block. While it is open, there is no tokenizer.
        if is_checkpoint and "missing" in source.text.settings and not source.settings.get(width):
            source.ledger.decide(width, _PADDED_LENGTH, _Count)
        return {}
    if not source.text.tokenizer:
        return {}
    if source.head == "qa":
        return _script_squad(source) if is_checkpoint else _stated_squad(source.ledger)
    return _cutting(source)
