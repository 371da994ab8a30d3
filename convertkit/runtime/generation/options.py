"""Options of generation. Their names, defaults and meaning are those of Transformers."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import BadInput, unknown

# Settings that a source may carry but that are not implemented, with the value that has no effect.
UNSUPPORTED_KEYS = {
    "repetition_penalty": 1.0,
    "encoder_repetition_penalty": 1.0,
    "encoder_no_repeat_ngram_size": 0,
    "num_beam_groups": 1,
    "num_return_sequences": 1,
    "typical_p": 1.0,
    "min_p": 0.0,
    "penalty_alpha": 0.0,
    "renormalize_logits": False,
    "bad_words_ids": [],
    "suppress_tokens": [],
    "begin_suppress_tokens": [],
    "exponential_decay_length_penalty": [],
}
_LEAST = {
    **dict.fromkeys(("num_beams", "max_length", "max_new_tokens"), 1),
    **dict.fromkeys(("min_length", "min_new_tokens", "no_repeat_ngram_size", "top_k", "seed"), 0),
}
_MOST_BEAMS = 1024


@dataclass(frozen=True)
class Options:
    num_beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | str = False
    min_length: int = 0
    max_length: int | None = None
    min_new_tokens: int | None = None
    max_new_tokens: int | None = None
    no_repeat_ngram_size: int = 0
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0
    seed: int | None = None
    decoder_start_token_id: int | None = None
    eos_token_id: int | list[int] | None = None
    forced_bos_token_id: int | None = None
    forced_eos_token_id: int | None = None

    @property
    def endings(self) -> list[int]:
        ends = self.eos_token_id
        return [] if ends is None else list(ends) if isinstance(ends, list | tuple) else [ends]

    def lengths(self, prompt: int, positions: int) -> tuple[int, int]:
        """The least and the most tokens of a result, counting the `prompt` that starts it."""
        least = self.min_length if self.min_new_tokens is None else prompt + self.min_new_tokens
        most = self.max_length if self.max_new_tokens is None else prompt + self.max_new_tokens
        most = min(prompt + 20, max(positions, prompt + 1)) if most is None else most
        if most <= prompt:
            raise BadInput(
                f"max_length={most} leaves no room after a prompt of {prompt} tokens; "
                "use max_new_tokens"
            )
        if most - 1 > positions:  # the last token is never fed back
            raise BadInput(
                f"the result could have {most:,} tokens, and the model has {positions:,} positions"
            )
        return least, most


GENERATION_KEYS = tuple(field.name for field in dataclasses.fields(Options))


def _whole(value: Any, least: int, below: float = math.inf) -> bool:
    return (
        isinstance(value, numbers.Integral)
        and not isinstance(value, bool)
        and least <= int(value) < below
    )


def _problem(name: str, value: Any, vocabulary: int) -> str | None:
    if name in _LEAST:
        below = _MOST_BEAMS + 1 if name == "num_beams" else math.inf
        return (
            None
            if _whole(value, _LEAST[name], below)
            else f"a whole number in [{_LEAST[name]}, {below})"
        )
    if name.endswith("token_id"):
        ids = value if name == "eos_token_id" and isinstance(value, list | tuple) else [value]
        return (
            None if all(_whole(x, 0, vocabulary) for x in ids) else f"a token id below {vocabulary}"
        )
    if name in ("do_sample", "early_stopping"):
        never = name == "early_stopping" and value == "never"
        return None if isinstance(value, bool) or never else "true or false"
    lo, hi = {"temperature": (0, math.inf), "top_p": (0, 1), "length_penalty": (-32, 32)}[name]
    return (
        None
        if isinstance(value, numbers.Real) and lo < float(value) <= hi
        else f"a number in ({lo}, {hi}]"
    )


def resolve(defaults: Mapping[str, Any], given: Mapping[str, Any], vocabulary: int) -> Options:
    """None turns an option back to Transformers' own default."""
    values = dict(defaults)
    if "max_length" in given:
        values.pop("max_new_tokens", None)
    values = {name: value for name, value in (values | dict(given)).items() if value is not None}
    for name, value in list(values.items()):
        if name in UNSUPPORTED_KEYS:
            if values.pop(name) != UNSUPPORTED_KEYS[name]:
                raise BadInput(
                    f"the option {name}={value} is not implemented; pass {name}=None to do without"
                )
        elif name not in GENERATION_KEYS:
            raise unknown("generation option", name, GENERATION_KEYS)
        elif expected := _problem(name, value, vocabulary):
            raise BadInput(f"{name}={value!r} must be {expected}")
    return Options(**values)
