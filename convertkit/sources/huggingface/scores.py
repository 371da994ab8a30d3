"""A Hugging Face classifier's labels, and what turns its logits into scores."""

from __future__ import annotations

from typing import Any, Final, Literal

from convertkit.sources.hub_keys import Keys
from convertkit.sources.ledger import Question

_SIGMOID: Final = "multi_label_classification"
_Problem = Literal["single_label_classification", "multi_label_classification", "regression"]
_ACTIVATIONS = ("Sigmoid", "Identity")
_OLD_ACTIVATION = "sbert_ce_default_activation_function"
KEYS = ("id2label", "problem_type", "sentence_transformers", _OLD_ACTIVATION)  # of config.json

_WHICH_LIBRARY = (
    "Whether a sigmoid gives the scores. Transformers' problem_type, whose choice is first, "
    "disagrees with sentence-transformers' activation_fn."
)


def labels(config: Keys, count: int) -> list[str]:
    named = config.get("id2label", None, dict[int, Any] | None)
    if not named:
        return [f"LABEL_{number}" for number in range(count)]
    return [str(named.get(number, number)) for number in range(len(named))]


def cross_encoder_activation(config: Keys, whole: Keys) -> str | None:
    """The name of the activation that sentence-transformers' CrossEncoder has saved, if any.

    `whole` is config_sentence_transformers.json, where newer releases keep it.
    """
    section = config.get("sentence_transformers", None, dict[str, Any] | None) or {}
    inner = Keys(config.path, section, config.ledger)
    places = (whole, "activation_fn"), (inner, "activation_fn"), (config, _OLD_ACTIVATION)
    given = [(keys, key) for keys, key in places if keys.get(key, None, str | None)]
    inner.refuse_others({}, ["version"])
    if not given:
        return None
    keys, key = given[0]
    saved: str = keys.setting(key)
    if (name := saved.rpartition(".")[2]) not in _ACTIVATIONS:
        raise keys.refusal(key, saved, _ACTIVATIONS)
    return name


def problem(
    config: Keys, activation: str | None, count: int
) -> Literal["multi_label_classification", "regression"] | None:
    """The bundle's `problem`. With none, several logits get a softmax, and one stays as it is."""
    stated = config.setting("problem_type", None, _Problem | None)
    own = None if stated == "single_label_classification" else stated
    if activation is None or (activation == "Identity" and count > 1):
        return own  # a CrossEncoder leaves the softmax of several logits to its caller
    is_sigmoid = activation == "Sigmoid"
    if stated and is_sigmoid != (stated == _SIGMOID):
        question = Question([not is_sigmoid, is_sigmoid], _WHICH_LIBRARY)
        is_sigmoid = config.ledger.decide("sigmoid", question)
    return _SIGMOID if is_sigmoid else None if own == _SIGMOID else own
