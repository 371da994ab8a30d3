"""Decodes known targets in the way that a search would, so that MXNet's logits can check it.

Each text's target moves to another beam at every step, while the other beams are fed other tokens.
A decoder-only model first reads most of its target at once, padded on the left, like a prompt.
The first text is dropped before the last step, as a finished one would be.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..format.schema import Generation
from ..generation.decoding import ScreenedDecoder, Stepper, in_usual_order, open_decoder
from ..library import Library

_STEPS_AFTER_PROMPT = 6
_COUNTS = (8, 1, 70)  # top-k has a kernel for up to 64 tokens, and one for more


@dataclass(frozen=True)
class Rehearsal:
    logits: np.ndarray
    reached: np.ndarray  # the positions that have logits
    best: np.ndarray  # the top-k's log-probabilities, and those of the tokens that were named
    true_best: np.ndarray  # the same, by sorting the logits in NumPy


def _ranked(decoder: Stepper, logits: object, count: int) -> tuple[np.ndarray, np.ndarray]:
    values = decoder.library.array(logits).astype(np.float64)
    values -= values.max(axis=1, keepdims=True)
    values -= np.log(np.exp(values).sum(axis=1, keepdims=True))
    count = min(count, values.shape[1])
    scores, ids = (x.reshape(-1, count) for x in decoder.best(logits, count))
    named = np.take_along_axis(values, ids.clip(0, values.shape[1] - 1), axis=1)
    true = -np.sort(-values, axis=1)[:, :count]
    got, want = [scores, named], [true, true]
    if isinstance(decoder, ScreenedDecoder):
        best = decoder.argmax().reshape(-1, 1).clip(0, values.shape[1] - 1)
        got.append(np.take_along_axis(values, best, axis=1))
        want.append(true[:, :1])
    return np.hstack(got).astype(np.float32).ravel(), np.hstack(want).astype(np.float32).ravel()


def rehearse(
    library: Library, settings: Generation, inputs: Sequence[np.ndarray], beams: int
) -> Rehearsal:
    vocabulary, decoder_only = settings["vocabulary"], settings["decoder_only"]
    inputs = in_usual_order(settings, inputs)
    target = inputs[0] if decoder_only else inputs[2]
    texts, length = target.shape
    rows = np.arange(texts)
    width = max(length - _STEPS_AFTER_PROMPT, 1) if decoder_only else 1
    padding = np.minimum(rows, width - 1).astype(np.int32)
    prompts = np.array([np.pad(target[n, : width - x], (x, 0)) for n, x in enumerate(padding)])
    context = [padding] if decoder_only else inputs[:2]
    decoder = open_decoder(library, settings, context, texts * (width + beams * (length - width)))

    logits = np.zeros((texts, length, vocabulary), np.float32)
    reached = np.zeros((texts, length, 1), bool)
    tokens, beam, ranks = prompts[:, None], 0, []
    for step in range(length - width + 1):
        if 0 < step == length - width and texts > 1:
            rows = rows[1:]
            decoder.keep(rows)
        position = width - 1 - padding[rows] + step
        if step:
            # The next beam in turn continues the target's, and the others continue their own.
            parents = np.arange(beams) if step > 1 else np.zeros(beams, np.int64)
            before, beam = beam, step % beams
            parents[beam] = before
            decoder.follow(np.tile(parents, (len(rows), 1)))
            tokens = ((target[rows, position, None] + np.arange(beams) - beam) % vocabulary)[
                ..., None
            ]
        found = decoder.step(tokens)
        logits[rows, position] = library.array(found).reshape(len(rows), -1, vocabulary)[:, beam]
        reached[rows, position] = True
        if step < len(_COUNTS):
            ranks.append(_ranked(decoder, found, _COUNTS[step]))
    return Rehearsal(logits, reached, *map(np.concatenate, zip(*ranks, strict=True)))
