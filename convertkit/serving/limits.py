"""How much one request may ask of the server."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from convertkit.runtime.host import whole_number
from convertkit.serving.errors import Refusal

_MOST_WINDOWS = 256  # of one passage, which all run before any other request gets a turn
_LENGTHS = ("max_new_tokens", "min_new_tokens", "max_length", "min_length", "max_length_b")
_LARGEST = {
    "num_beams": 16,
    "num_return_sequences": 16,
    "no_repeat_ngram_size": 64,
    "max_length_a": 8,
    "length_ratio": 8,
}
_LARGEST_NUMBER = 2**64  # of any other option, such as a seed
_LONGEST_LIST = 16
_LONGEST_STRING = 256


@dataclass(frozen=True)
class Limits:
    max_body_mb: int = 6  # as SageMaker's
    max_texts: int = 2048  # of one request, as OpenAI's
    max_queue: int = 256  # the requests that one model has accepted and not yet answered
    max_new_tokens: int = 1024  # the most that a request may give as a length of generation

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            whole_number(name, value, 1)

    def check_count(self, count: int, what: str = "texts") -> None:
        if count > self.max_texts:
            raise Refusal(
                413, f"the request has more than {self.max_texts:,} {what}; send it in parts"
            )

    def check_passage(self, windows: int) -> None:
        if windows > _MOST_WINDOWS:
            cause = f"a passage needs {windows:,} windows, and the limit is {_MOST_WINDOWS}"
            raise Refusal(413, f"{cause}; send it in parts")

    def check_options(self, options: Mapping[str, object]) -> None:
        """Refuses generation options that ask for too much. The runtime checks their meaning."""
        largest = _LARGEST | dict.fromkeys(_LENGTHS, self.max_new_tokens)
        for name, value in options.items():
            values = value if isinstance(value, list) else [value]
            if len(values) > _LONGEST_LIST:
                raise Refusal(400, f"{name} may list at most {_LONGEST_LIST} values")
            most = largest.get(name, _LARGEST_NUMBER)
            for item in values:
                if isinstance(item, dict | list):
                    raise Refusal(400, f"{name} must be a plain value, or a list of them")
                if isinstance(item, str) and len(item) > _LONGEST_STRING:
                    raise Refusal(400, f"{name} may have at most {_LONGEST_STRING} characters")
                if isinstance(item, int | float) and not abs(item) <= most:
                    raise Refusal(400, f"{name} is outside this server's limit of {most:,}")
