"""The texts that models are given. A model wrote them for this project."""

from __future__ import annotations

import random
from pathlib import Path

_DATA = Path(__file__).parent.parent / "data"
ARTICLES = (_DATA / "texts.txt").read_text().splitlines()
SENTENCES = (_DATA / "sentences.txt").read_text().splitlines()
PASSAGES = [
    *ARTICLES,
    "Zoë Müller-Lindqvist left  São Paulo for Zürich in 1998, and joined Nestlé (not Unilever).",
    "The sign 😀 at 東京駅 said that Ørsted's café in Kraków had moved to the U.S. in May!",
]


def mixed_texts(count: int) -> list[str]:
    """Runs of 3 to 120 words, of which most are short, as reviews and queries are."""
    words, draw = " ".join(PASSAGES).split(), random.Random(0)
    lengths = (min(max(round(draw.lognormvariate(3, 0.8)), 3), 120) for _ in range(count))
    return [" ".join(words[(at := draw.randrange(len(words) - n)) : at + n]) for n in lengths]
