"""Options of generation. Their names, defaults and meaning are those of Transformers."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import BadInput, nearest, unknown

# Settings that are not implemented, each with the value at which it has no effect.
_UNSUPPORTED_SAMPLING = {
    "typical_p": 1.0,
    "min_p": 0.0,
    "top_h": None,
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
}
UNSUPPORTED_KEYS: dict[str, Any] = _UNSUPPORTED_SAMPLING | {
    "encoder_repetition_penalty": 1.0,
    "encoder_no_repeat_ngram_size": 0,
    "num_beam_groups": 1,
    "diversity_penalty": 0.0,
    "penalty_alpha": 0.0,
    "guidance_scale": 1.0,
    **dict.fromkeys(("max_time", "dola_layers", "watermarking_config"), None),
    **dict.fromkeys(
        "renormalize_logits remove_invalid_values token_healing is_assistant use_mtp".split(), False
    ),
    **{
        name: []
        for name in (
            "bad_words_ids suppress_tokens begin_suppress_tokens sequence_bias force_words_ids "
            "constraints forced_decoder_ids exponential_decay_length_penalty"
        ).split()
    },
}
_LEAST = {
    **dict.fromkeys(("num_beams", "num_return_sequences", "max_length", "max_new_tokens"), 1),
    **dict.fromkeys(("min_length", "min_new_tokens", "no_repeat_ngram_size", "top_k", "seed"), 0),
    **dict.fromkeys(("max_length_a", "max_length_b"), 0),
    "max_input_length": 1,
}
# A number lies above the first bound and up to the second. Those listed after may also be 0.
_RANGES = {
    "temperature": (0, math.inf),
    "top_p": (0, 1),
    "length_penalty": (-32, 32),
    "repetition_penalty": (0, 1e6),
    "lp_alpha": (-32, 32),
    "lp_k": (0, 1e6),
    "length_ratio": (0, 1e6),
}
_MAY_BE_ZERO = ("temperature", "lp_k")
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
    repetition_penalty: float = 1.0
    num_return_sequences: int = 1
    stop_strings: str | list[str] | None = None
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

    @property
    def stops(self) -> list[str]:
        strings = self.stop_strings
        return [strings] if isinstance(strings, str) else list(strings or ())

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
        below = _MOST_BEAMS + 1 if name in ("num_beams", "num_return_sequences") else math.inf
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
    if name == "stop_strings":
        strings = value if isinstance(value, list | tuple) else [value]
        fine = all(isinstance(x, str) and x for x in strings)
        return None if fine else "a string or a list of strings, none of them empty"
    (lo, hi), zero = _RANGES[name], name in _MAY_BE_ZERO
    if isinstance(value, numbers.Real) and (lo < float(value) <= hi or (zero and value == 0)):
        return None
    return f"a number in {'[' if zero else '('}{lo}, {hi}]"


def check_value(name: str, value: Any, vocabulary: int) -> None:
    if expected := _problem(name, value, vocabulary):
        raise BadInput(f"{name}={value!r} must be {expected}")


def checked_overrides(
    given: Mapping[str, Any], keys: Sequence[str], toolkit: str, vocabulary: int
) -> dict[str, Any]:
    """The options given to the search of another toolkit. None keeps the bundle's default."""
    overrides = {name: value for name, value in given.items() if value is not None}
    for name, value in overrides.items():
        if name not in keys:
            raise BadInput(
                f"this model searches as {toolkit} does, and has no option {name}."
                f"{nearest(name, keys)} It takes: {', '.join(keys)}."
            )
        if name == "eos_token_id" and isinstance(value, list | tuple):
            raise BadInput("this model takes a single eos_token_id")
        check_value(name, value, vocabulary)
    return overrides


def check_returned(num_return_sequences: int, num_beams: int) -> None:
    if num_return_sequences > num_beams:
        raise BadInput(f"num_return_sequences can be at most num_beams={num_beams}")


def _check_together(options: Options) -> None:
    if options.do_sample and options.temperature == 0:
        raise BadInput("sampling needs a temperature above 0; do_sample=False is greedy search")
    count = options.num_return_sequences
    if count > options.num_beams and (options.num_beams > 1 or not options.do_sample):
        raise BadInput(
            f"num_return_sequences={count} needs num_beams of at least {count}, "
            "or sampling with one beam"
        )


def resolve(defaults: Mapping[str, Any], given: Mapping[str, Any], vocabulary: int) -> Options:
    """Merges and checks the options. A value of None restores Transformers' default."""
    values = dict(defaults)
    if "max_length" in given:
        values.pop("max_new_tokens", None)
    values = {name: value for name, value in (values | dict(given)).items() if value is not None}
    for name, value in values.items():
        if name in GENERATION_KEYS:
            check_value(name, value, vocabulary)
        elif name not in UNSUPPORTED_KEYS and name not in defaults:
            raise unknown("generation option", name, GENERATION_KEYS)
        elif value != UNSUPPORTED_KEYS.get(name) and (
            values.get("do_sample") or name not in _UNSUPPORTED_SAMPLING
        ):
            raise BadInput(
                f"the option {name}={value} is not implemented; pass {name}=None, or "
                f"--without {name} to the command, to do without"
            )
    options = Options(**{name: values[name] for name in GENERATION_KEYS if name in values})
    _check_together(options)
    return options
