"""Whether two answers to one row agree, by the measure that suits their head."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convertkit.errors import BadInput

Answer = Mapping[str, Any]

LEAST_AGREEMENT_BELOW_FP32 = 0.99  # the share of answers that a lower precision must keep
_LEAST_COSINE = 0.99  # of two embeddings that agree
_SAME_NUMBER = 0.05  # two regression scores agree within this, or this share of a large one
_ROUNDING = 1e-3  # how far fp32 arithmetic may move a score, or this share of a large one


@dataclass(frozen=True)
class Difference:
    agrees: bool  # the same label, entities, span, token or text, or a near vector or number
    scores: Sequence[tuple[float, float]] = ()  # each old score, with the new one
    change: float | None = None  # the largest change of a score, or one minus the cosine
    is_tie: bool = False  # whether rounding alone could have chosen the old label

    @property
    def reproduces(self) -> bool:
        """Whether these could be two runs of one model in fp32."""
        close = (abs(new - old) <= _precision(old) for old, new in self.scores)
        return (self.agrees or self.is_tie) and all(close)


def _precision(recorded: float) -> float:
    """How far a right score may be from the recorded one.

    A score that was saved with two or three digits may be off by half a unit of the last.
    """
    digits = next((n for n in (2, 3) if round(recorded, n) == recorded), None)
    return _ROUNDING * max(abs(recorded), 1) + (0.5 * 10**-digits if digits else 0)


def _scored(agrees: bool, scores: Sequence[tuple[Any, Any]], is_tie: bool = False) -> Difference:
    pairs = [(float(old), float(new)) for old, new in scores]
    return Difference(agrees, pairs, max((abs(a - b) for a, b in pairs), default=None), is_tie)


def label_among(value: object, labels: Sequence[str]) -> str:
    """The label that a recorded or true answer means: by name in any letter case, or by number."""
    text = str(value).strip()
    if text not in labels:
        text = re.sub(r"^(\d+)[.,]0+$", r"\1", text)  # a spreadsheet writes 1 as 1.0
    by_case = [label for label in labels if label.casefold() == text.casefold()]
    if text in labels or len(by_case) == 1:
        return text if text in labels else by_case[0]
    if text.isdecimal() and int(text) < len(labels) and not any(map(str.isdecimal, labels)):
        return labels[int(text)]
    shown = ", ".join(labels[:12]) + ", ..." * (len(labels) > 12)
    raise BadInput(f"'{text}' is none of the bundle's labels, which --labels sets: {shown}")


def _class_scores(old: Answer, labels: Sequence[str]) -> dict[str, Any]:
    scores = old.get("scores", {})
    pairs = scores.items() if isinstance(scores, Mapping) else zip(labels, scores, strict=True)
    return {label_among(label, labels): score for label, score in pairs}


def _label(old: Answer, new: Answer) -> str:
    """The old answer's label. If it names none, its best score's, or else the new answer's."""
    labels = list(new["scores"])
    if "label" in old:
        return label_among(old["label"], labels)
    scores = _class_scores(old, labels)
    return max(scores, key=scores.__getitem__, default=str(new["label"]))


def _classes(old: Answer, new: Answer) -> Difference:
    ours, label = new["scores"], _label(old, new)
    theirs = _class_scores(old, list(ours))
    if "score" in old:
        theirs.setdefault(label, old["score"])
    pairs = [(theirs[name], score) for name, score in ours.items() if name in theirs]
    return _scored(label == new["label"], pairs, new["score"] - ours[label] <= _ROUNDING)


def _number(old: Answer, new: Answer) -> Difference:
    theirs, ours = float(old.get("score", old.get("label"))), new["score"]
    return _scored(abs(ours - theirs) <= _SAME_NUMBER * max(abs(theirs), 1), [(theirs, ours)])


def _same_items(theirs: Sequence[Any], ours: Sequence[Answer], main: str) -> Difference:
    """Compares lists of words, entities or tokens. A bare item `x` counts as `{main: x}`."""
    items = [x if isinstance(x, Mapping) else {main: x} for x in theirs]
    agrees = len(items) == len(ours) and all(
        value == b[key]
        for a, b in zip(items, ours, strict=True)
        for key, value in a.items()
        if key != "score" and key in b
    )
    pairs = zip(items, ours, strict=True) if agrees else ()
    return _scored(agrees, [(a["score"], b["score"]) for a, b in pairs if "score" in a])


def _tags(old: Answer, new: Answer) -> Difference:
    key = "entities" if "entities" in old and (old["entities"] or "words" not in old) else "words"
    return _same_items(old[key], new[key], "label" if key == "words" else "text")


def _span(old: Answer, new: Answer) -> Difference:
    agrees = all(old[key] == new[key] for key in ("answer", "start", "end") if key in old)
    return _scored(agrees, [(old["score"], new["score"])] if agrees and "score" in old else [])


def _vector(old: Answer, new: Answer) -> Difference:
    theirs, ours = (np.asarray(x["embedding"], np.float64) for x in (old, new))
    pairs = list(zip(theirs.tolist(), ours.tolist(), strict=True))
    sizes = math.sqrt(theirs @ theirs * (ours @ ours))
    cosine = float(theirs @ ours / sizes) if sizes else float(np.array_equal(theirs, ours))
    return Difference(cosine >= _LEAST_COSINE, pairs, max(1 - cosine, 0))


def _best_tokens(old: Answer, new: Answer) -> Difference:
    theirs, ours = ([x["next"]] if "next" in x else x["masks"] for x in (old, new))
    return _same_items([x[0] for x in theirs], [x[0] for x in ours], "token")


def _text(old: Answer, new: Answer) -> Difference:
    return Difference(old["text"].strip() == new["text"].strip())


# For each head, by a key that only its answers have: the recorded keys that are compared, and the
# function that compares them. A true answer is read as the first of those keys.
_MEASURES: dict[str, tuple[tuple[str, ...], Callable[[Answer, Answer], Difference]]] = {
    "scores": (("label", "scores", "score"), _classes),
    "words": (("words", "entities"), _tags),
    "answer": (("answer", "start", "end"), _span),
    "embedding": (("embedding",), _vector),
    "masks": (("masks", "next"), _best_tokens),
    "text": (("text",), _text),
    "score": (("score", "label"), _number),
}


def _measure(new: Answer) -> tuple[tuple[str, ...], Callable[[Answer, Answer], Difference]]:
    return next(measure for key, measure in _MEASURES.items() if key in new)


def difference(old: Answer, new: Answer) -> Difference | None:
    """How `new` differs from `old`. None if `old` has none of the keys of this kind of answer."""
    keys, measure = _measure(new)
    if old.keys().isdisjoint(keys):
        return None
    try:
        return measure(old, new)
    except (ValueError, TypeError, KeyError, IndexError, AttributeError):
        given = ", ".join(key for key in keys if key in old)
        raise BadInput(f"its {given} does not have the form of this bundle's answers") from None


def as_answer(gold: Any, like: Answer) -> Answer:
    """A true answer, such as a label or a list of tags, under the key that `like` has it."""
    key = _measure(like)[0][0]
    if key == "score":
        try:
            return {key: float(str(gold).replace(",", "."))}
        except ValueError:
            raise BadInput(f"its true answer '{gold}' is not a number") from None
    if key == "words":
        items = gold.split() if isinstance(gold, str) else gold
        return {"words" if items and isinstance(items[0], str) else "entities": items}
    if key == "masks":
        tokens = [[x] for x in (gold.split() if isinstance(gold, str) else gold)]
        return {"next": tokens[0]} if "next" in like else {key: tokens}
    return {key: gold}


def in_words(answer: Answer, like: Answer) -> str:
    """The part of an answer that a reader compares. `like` is a whole answer of the same head."""

    def named(items: Sequence[Any], *keys: str) -> str:
        return ", ".join(
            " ".join(str(x[key]) for key in keys if key in x) if isinstance(x, Mapping) else str(x)
            for x in items
        )

    if "scores" in like:
        return _label(answer, like)
    if "words" in like:
        items = answer.get("entities") or answer.get("words", [])
        return named(items, "text", "word", "label") or "none"
    if "masks" in like:
        lists = [answer["next"]] if "next" in answer else answer["masks"]
        return named([x[0] for x in lists], "token")
    if "embedding" in like:
        return ", ".join(f"{x:.3f}" for x in answer["embedding"][:3]) + ", …"
    value = next((answer[key] for key in _measure(like)[0] if key in answer), "")
    return f"{value:.4g}" if isinstance(value, float) else str(value)
