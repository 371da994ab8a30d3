"""What the outputs of the classify, embed and lm heads say about one text."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..format.schema import Holds
from .batches import Outputs, is_causal, mask_id, mask_positions
from .tokenizing import Encoded, Text

Result = dict[str, Any]

_BEST_TOKENS = 5


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _name_of_scores(outputs: Outputs, rank: int) -> str:
    """`logits`, or for an export's unnamed outputs, the first of this rank."""
    of_rank = (name for name, x in outputs.items() if x.ndim == rank)
    return "logits" if "logits" in outputs else next(of_rank, "")


def logits_of(outputs: Outputs, rank: int) -> np.ndarray:
    return outputs.get(_name_of_scores(outputs, rank), np.zeros(0))


def holds(reader: Text, outputs: Outputs, rank: int) -> Holds | None:
    """What the scores of `logits_of` are, if they are not logits."""
    name = _name_of_scores(outputs, rank)
    return next((x.get("holds") for x in reader.manifest["outputs"] if x["name"] == name), None)


def probabilities(scores: np.ndarray, held: Holds | None) -> np.ndarray:
    """The softmax of the scores, unless the model has applied its own softmax or sigmoid."""
    if held is None:
        return softmax(scores)
    return scores if held == "probabilities" else np.exp(scores, dtype=np.float64)


def label_names(reader: Text, count: int) -> list[str]:
    labels = reader.manifest["source"]["labels"]
    return list(labels) if len(labels) == count else list(map(str, range(count)))


def classification(reader: Text, item: Encoded, outputs: Outputs) -> Result:
    logits, held = logits_of(outputs, 1), holds(reader, outputs, 1)
    problem = reader.settings.get("problem")
    if held:
        scores = probabilities(logits, held)
    elif problem == "multi_label_classification":
        scores = np.exp(-np.logaddexp(0, -logits.astype(np.float64)))
    elif problem == "regression" or len(logits) == 1:
        scores = logits
    else:
        scores = softmax(logits)
    if len(logits) == 1:
        return {"score": float(scores[0])}
    labels, best = label_names(reader, len(logits)), int(logits.argmax())
    return {
        "label": labels[best],
        "score": float(scores[best]),
        "scores": dict(zip(labels, scores.tolist(), strict=True)),
    }


def embedding(reader: Text, item: Encoded, outputs: Outputs) -> Result:
    vector = outputs.get("embedding", logits_of(outputs, 1))
    if not vector.size:  # an export that gives only a state for each token
        vector = logits_of(outputs, 2)[: len(item.ids)].mean(axis=0)
    return {"embedding": vector.tolist()}


def _best_tokens(reader: Text, logits: np.ndarray, held: Holds | None) -> list[Result]:
    scores, count = probabilities(logits, held), min(_BEST_TOKENS, len(logits))
    top = np.argpartition(-logits, count - 1)[:count]
    return [
        {
            "token": reader.tokenizer.decode([n], skip_special_tokens=False).strip(),
            "id": n,
            "score": float(scores[n]),
        }
        for n in sorted(top.tolist(), key=lambda n: (-logits[n], n))
    ]


def tokens(reader: Text, item: Encoded, outputs: Outputs) -> Result:
    """The best tokens for each mask, or for a model that reads from left to right, the next."""
    logits, roles = logits_of(outputs, 2), [spec.get("role") for spec in reader.manifest["inputs"]]
    held = holds(reader, outputs, 2)
    if is_causal(reader) or (mask_id(reader) is None and "length" not in roles):
        return {"masks": [], "next": _best_tokens(reader, logits[len(item.ids) - 1], held)}
    positions = mask_positions(reader, item)
    rows = range(len(positions)) if "positions" in roles else positions
    return {"masks": [_best_tokens(reader, logits[at], held) for at in rows]}
