"""Expected failures. Each class carries the exit code of the command line."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class ConvertkitError(Exception):
    """The base of every expected failure."""

    exit_code = 2


class CheckFailed(ConvertkitError):
    """An operator is unsupported, or results do not match."""

    exit_code = 1


class BadInput(ConvertkitError):
    """A file, an option or an array is not what it has to be."""

    exit_code = 2


class Unavailable(ConvertkitError):
    """Something is missing from the environment."""

    exit_code = 3


def nearest(word: str, known: Iterable[str], likeness: float = 0.65) -> str:
    """A sentence that suggests the closest known word, or nothing."""
    by_case = {choice.lower(): choice for choice in known}
    close = difflib.get_close_matches(word.lower(), by_case, n=1, cutoff=likeness)
    return f" Did you mean '{by_case[close[0]]}'?" if close else ""


def unknown(what: str, word: str, known: Iterable[str]) -> BadInput:
    choices = list(known)
    listing = f" Choose from: {', '.join(choices)}." if 0 < len(choices) <= 24 else ""
    return BadInput(f"unknown {what} '{word}'.{nearest(word, choices)}{listing}")
