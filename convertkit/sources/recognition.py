"""Tells a checkpoint's family, sizes and head from the names and shapes of its parameters."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convertkit.errors import BadInput
from convertkit.graph.params import Arrays
from convertkit.graph.specs import natural_order
from convertkit.sources.cards import Card, cards
from convertkit.sources.cards.checkpoint import Reading, Recognition
from convertkit.sources.model_settings import Settings, flattened, merged

_FEWEST_FITTING = 3  # names; any small network may share a layer's two with some family


def _matching(names: Iterable[str], glob: str) -> list[str]:
    return sorted(fnmatch.filter(names, glob), key=natural_order)


def _renumbered(names: dict[str, str], sequence: str) -> dict[str, str]:
    pattern = re.compile(rf"{re.escape(sequence)}\.(\d+)\.")
    used = sorted({int(found[1]) for name in names.values() if (found := pattern.match(name))})

    def changed(name: str) -> str:
        found = pattern.match(name)
        return f"{sequence}.{used.index(int(found[1]))}.{name[found.end() :]}" if found else name

    return {saved: changed(name) for saved, name in names.items()}


def tidy_names(saved: Iterable[str], rules: Recognition) -> dict[str, str]:
    """For each saved name, the one that the family's definition uses."""
    names = {}
    for original in saved:
        name = original
        while wrapper := next(filter(name.startswith, rules.wrappers), None):
            name = name.removeprefix(wrapper)
        for pattern, replacement in rules.rename.items():
            name = re.sub(pattern, replacement, name)
        names[original] = name
    for sequence in rules.renumber:
        names = _renumbered(names, sequence)
    return names


def _read(reading: Reading, arrays: Arrays) -> Any:
    """The setting's value, or None if the checkpoint has no weight to read it from."""
    if reading.count:
        return len(_matching(arrays, reading.count))
    if reading.present:
        return bool(_matching(arrays, reading.present))
    if reading.names:
        return _matching(arrays, reading.names)
    glob = reading.shapes or reading.size or reading.sizes or reading.total or ""
    shapes = [list(arrays[name].shape) for name in _matching(arrays, glob)]
    if reading.shapes:
        return shapes
    if not shapes or not all(-len(shape) <= reading.axis < len(shape) for shape in shapes):
        return _read(reading.otherwise, arrays) if reading.otherwise else None
    per = reading.per and _read(reading.per, arrays)
    sizes = [shape[reading.axis] // reading.divide // (per or 1) for shape in shapes]
    return sizes if reading.sizes else sum(sizes) if reading.total else sizes[0]


def read_settings(reads: Mapping[str, Reading], arrays: Arrays) -> Settings:
    """The settings that can be read from these weights, with dotted keys."""
    values = {key: _read(reading, arrays) for key, reading in reads.items()}
    return {key: value for key, value in values.items() if value is not None}


@dataclass(frozen=True)
class Match:
    """A checkpoint, interpreted by the rules of one card. `fits` says whether they apply."""

    card: Card
    rules: Recognition
    saved: Arrays
    names: dict[str, str]
    is_prefixed: bool = False  # `saved` was translated from Gluon 1's prefixed names
    releases: Sequence[str] = ()  # of GluonNLP, that give those prefixed names

    @classmethod
    def of(cls, card: Card, saved: Arrays) -> Match:
        assert card.checkpoint, f"the card {card.name} has no `checkpoint`"
        return cls(card, card.checkpoint, saved, tidy_names(saved, card.checkpoint))

    @property
    def fits(self) -> bool:
        tidy = list(self.names.values())
        return (
            all(_matching(tidy, glob) for glob in self.rules.has)
            and any(_matching(tidy, glob) for glob in self.rules.has_any or ["*"])
            and not any(_matching([*self.saved, *tidy], glob) for glob in self.rules.lacks)
        )

    def without(self, names: Sequence[str]) -> Match:
        saved = {name: x for name, x in self.saved.items() if name not in names}
        return replace(self, saved=saved, names=tidy_names(saved, self.rules))

    def arrays(self) -> Arrays:
        arrays: Arrays = {}
        for saved, name in self.names.items():
            first = arrays.setdefault(name, self.saved[saved])
            if first is not self.saved[saved] and not np.array_equal(first, self.saved[saved]):
                raise BadInput(f"{saved} differs from another weight that stands for {name}")
        return arrays

    @property
    def head(self) -> str:
        for head, globs in self.rules.joint_heads.items():
            if all(_matching(self.names.values(), glob) for glob in globs):
                return head
        for head, globs in self.rules.heads.items():
            if any(_matching(self.names.values(), glob) for glob in globs):
                return head
        return self.card.heads[0]

    @property
    def sizes(self) -> Settings:
        """The settings that can be read from the weights, with dotted keys."""
        arrays = {name: self.saved[saved] for saved, name in self.names.items()}
        return read_settings(self.rules.reads, arrays)

    @property
    def has_pooler(self) -> bool:
        return "pooler.weight" in self.names.values()

    def _zoo_sizes(self, name: str) -> Settings:
        return flattened(merged(self.card.config, self.card.variants[name].config))

    def zoo_models(self) -> list[str]:
        """The zoo models with the same sizes, apart from that of the vocabulary. Closest first."""
        sizes, keys, same = self.sizes, self.rules.zoo_sizes, {}
        for name in self.card.variants if keys else ():
            theirs = self._zoo_sizes(name)
            if all(sizes.get(key, theirs.get(key)) == theirs.get(key) for key in keys):
                same[name] = sum(value == theirs.get(key) for key, value in sizes.items())
        return sorted(same, key=lambda name: -same[name])

    @property
    def is_zoo_model(self) -> bool:
        """Whether a zoo model has the same sizes, and a vocabulary of the same size too."""
        vocabularies = (self._zoo_sizes(name).get("vocab_size") for name in self.zoo_models())
        return self.sizes.get("vocab_size") in vocabularies


def likeliest_first(matches: Iterable[Match]) -> list[Match]:
    return sorted(matches, key=lambda match: (not match.is_zoo_model, not match.zoo_models()))


def candidates(saved: Arrays) -> list[Match]:
    """The families that fit, likeliest first. Several fit if they share parameter names."""
    matches = (Match.of(card, saved) for card in cards() if card.checkpoint)
    return likeliest_first(match for match in matches if match.fits)


def partly_fitting(saved: Arrays) -> list[Card]:
    """The families with at least one of their identifying parameter names in the checkpoint."""
    matches = (Match.of(card, saved) for card in cards() if card.checkpoint)
    return [x.card for x in matches if any(_matching(x.names.values(), y) for y in x.rules.has)]


def _pattern(name: str) -> str:
    return re.sub(r"\d+", "N", name)


def nearest_family(
    saved: Arrays, defined: Mapping[str, Iterable[str]]
) -> tuple[str, list[str]] | None:
    """The closest family and the saved names that it lacks, if it has at least half of them.

    `defined` has the parameter names of each family to consider.
    """
    ranked = []
    for card in (card for card in cards() if card.name in defined):
        theirs = set(map(_pattern, defined[card.name]))
        names = Match.of(card, saved).names
        misfits = [original for original, name in names.items() if _pattern(name) not in theirs]
        ours, words = (
            {x for name in group for x in re.findall("[a-z]+", name)} for group in (saved, theirs)
        )
        ranked.append((len(misfits), -len(ours & words) / len(ours | words), card.name, misfits))
    count, _, family, misfits = min(ranked)
    return (family, misfits) if len(saved) - count >= max(count, _FEWEST_FITTING) else None
