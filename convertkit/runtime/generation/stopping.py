"""Ending a result at one of the `stop_strings`."""

from __future__ import annotations

from collections.abc import Callable, Sequence


class StopStrings:
    """Tells whether a sequence has just completed one of the strings.

    As in Transformers, a string has to end within the last token, and may start in the prompt.
    `spell` gives the text of some tokens, the special ones included.
    """

    def __init__(self, strings: Sequence[str], spell: Callable[[list[int]], str]) -> None:
        self.strings, self.spell = strings, spell
        # A token holds at least a byte. One more is read, since a first token can lose its space.
        self.window = 1 + max(len(x.encode(errors="replace")) for x in strings)

    def __call__(self, tokens: list[int]) -> bool:
        recent = tokens[-self.window :]
        text, before = self.spell(recent), self.spell(recent[:-1])
        old = len(before.rstrip("\ufffd"))  # the last token can complete a character
        return any(text.find(x, max(old - len(x) + 1, 0)) >= 0 for x in self.strings)
