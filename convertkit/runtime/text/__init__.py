"""Text in, answers out: tokenising, batching, and reading each head's outputs."""

from .tokenizing import Text

__all__ = ["Text"]
