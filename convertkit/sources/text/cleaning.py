"""What GluonNLP does to a text before it looks up pieces, as steps of the tokenizers library.

GluonNLP 0.x cleans a text with Python's string methods, and the library's steps of the same names
differ from those in small ways. So the steps here spell out Python's rules.
"""

from __future__ import annotations

import functools
import sys
import unicodedata
from dataclasses import dataclass
from typing import Any, Literal

from tokenizers import Regex, normalizers

Release = Literal["v0.8", "v0.9", "v0.10", "v1.0"]

SPACES = r"[\s\x1c-\x1f]+"  # what Python's str.split takes for white space
# Python 3.11, the last on which GluonNLP 0.x runs, has no categories for later characters.
_KNOWN = r"\p{Age=14.0}"
_MARK = rf"[[\p{{Mn}}&&{_KNOWN}]\x{{1171e}}]"  # U+1171E has since changed its category
_PUNCTUATION = rf"[\p{{P}}&&{_KNOWN}]!-/:-@\[-`{{-~"
_IDEOGRAPHS = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f"
)
ALONE = f"[{_PUNCTUATION}{_IDEOGRAPHS}]"  # each is a word by itself to BERT
_CONTROL = rf"[[\p{{Cc}}\p{{Cf}}\x{{fffd}}]&&{_KNOWN}--[\t\n\r]]"
# 0.8 also drops private-use and unassigned characters.
_CONTROL_OR_UNUSED = rf"[[\p{{C}}\x{{fffd}}[^{_KNOWN}]]--[\t\n\r]]"
_LETTER = r"[\p{Cased}--\p{Case_Ignorable}]"
_FINAL_SIGMA = rf"\x{{3a3}}(?<={_LETTER}\p{{Case_Ignorable}}*.)(?!\p{{Case_Ignorable}}*{_LETTER})"


def literal(text: str) -> str:
    """A regular expression for exactly this text."""
    return "".join(rf"\x{{{ord(x):x}}}" for x in text)


def replacing(pattern: str, replacement: str = "") -> Any:
    """A step that replaces, or by default drops, each match of a regular expression."""
    return normalizers.Replace(Regex(pattern), replacement)


@functools.cache
def _combining() -> str:
    """The characters for which `unicodedata.combining` is not 0. Many vowel signs are not."""
    characters = map(chr, range(sys.maxunicode + 1))
    return f"[{''.join(filter(unicodedata.combining, characters))}]"


@dataclass(frozen=True)
class Cleaning:
    """The settings of a tokenizer that change a text's characters."""

    lower: bool = False
    strip_accents: bool = False
    release: Release | None = None  # only BERT's tokenizer differs by release

    def _lowering(self) -> list[Any]:
        """As `str.lower`, which gives a sigma at the end of a word its final form."""
        if not self.lower:
            return []
        return [replacing(_FINAL_SIGMA, "\u03c2"), normalizers.Lowercase()]

    def plain(self) -> list[Any]:
        """The steps for case and accents alone."""
        stripping = [normalizers.NFD(), replacing(_MARK)] if self.strip_accents else []
        return [*self._lowering(), *stripping]

    def as_bert(self) -> list[Any]:
        """The steps of `BERTBasicTokenizer`, up to where it splits at `SPACES` and `ALONE`."""
        dropped = _CONTROL_OR_UNUSED if self.release == "v0.8" else _CONTROL
        return [replacing(dropped), *self.plain()]

    def as_xlnet(self) -> list[Any]:
        """The steps of `XLNetTokenizer`."""
        stripping = [normalizers.NFKD(), replacing(_combining())] if self.strip_accents else []
        spacing = [replacing(SPACES, " "), replacing("^ | $")]
        return [*spacing, replacing("``|''", '"'), *stripping, *self._lowering()]
