"""How far bundles of one model are from its fp32 bundle, at each token of some sentences.

A token's error is the norm of the difference in its output, over the norm of that output.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import tokenizers

import convertkit
from benchmarks.harness.tables import markdown


def rows(bundle: Path, sentences: list[list[int]]) -> np.ndarray:
    """The first output at every token. A decoder is given the sentence moved right by one."""
    model, results = convertkit.load(bundle), []
    for ids in sentences:
        by_role = {"ids": [ids], "types": [[0] * len(ids)], "length": [len(ids)]}
        inputs = {x["name"]: by_role[x["role"]] for x in model.manifest["inputs"]}
        if "tgt_data" in inputs:
            inputs["tgt_data"] = [np.roll(ids, 1)]
        first, *_ = model(**{name: np.array(x, np.int32) for name, x in inputs.items()})
        results.append(first[0])
    return np.concatenate(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path, help="a text file, with one on each line")
    parser.add_argument("fp32", type=Path)
    parser.add_argument("bundles", type=Path, nargs="+")
    given = parser.parse_args()
    tokenizer = tokenizers.Tokenizer.from_file(str(given.fp32 / "tokenizer.json")).compile()
    sentences = [list(tokenizer.encode(x).ids) for x in given.sentences.read_text().splitlines()]
    want, lines = rows(given.fp32, sentences), []
    for bundle in given.bundles:
        got = rows(bundle, sentences)
        errors = np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)
        lines.append([str(bundle), f"{np.median(errors):.3f}", f"{errors.max():.2f}"])
    print(markdown(["Bundle", "Median", "Worst"], lines))
