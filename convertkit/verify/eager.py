"""Checks a traced graph against its block run eagerly, since tracing can freeze a size."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convertkit.errors import CheckFailed
from convertkit.graph.params import Arrays, read_params, write_arrays
from convertkit.runtime.verify.comparison import Expected, compare
from convertkit.verify.oracle import Failure, Oracle


def _agree(traced: list[np.ndarray] | Failure, eager: list[np.ndarray]) -> bool:
    return (
        not isinstance(traced, Failure)
        and len(traced) == len(eager)
        and all(
            ours.shape == theirs.shape and compare(ours, Expected.of(theirs), "fp32")["ok"]
            for ours, theirs in zip(traced, eager, strict=True)
        )
    )


def _sizes(arrays: Arrays) -> str:
    return ", ".join(f"{name} {array.shape}" for name, array in arrays.items())


def check_against_block(
    oracle: Oracle,
    cases: Sequence[Arrays],
    traced: Sequence[list[np.ndarray] | Failure],
) -> None:
    """Raises if the block's outputs are not `traced`. Cases that the block refuses are skipped."""
    source = oracle.source
    assert source.in_mxnet.factory, "only a factory's block can be run eagerly"
    stems = [oracle.work / f"eager{n}" for n in range(len(cases))]
    for stem, arrays in zip(stems, cases, strict=True):
        write_arrays(stem.with_suffix(".inputs"), arrays.items())
    ran = oracle.run_job("eager", {**source.in_mxnet.factory, "cases": stems})
    for stem, arrays, outputs, answered in zip(stems, cases, traced, ran, strict=True):
        if answered and not _agree(outputs, list(read_params(stem.with_suffix(".npz")).values())):
            raise CheckFailed(
                f"the block and its trace differ on inputs of {_sizes(arrays)}.\n"
                f"  It was traced on {_sizes(source.examples)}. Tracing freezes each size that "
                "`forward` reads from `.shape`, and each value that it keeps between calls.\n"
                "  Give such sizes as numbers in --input. No bundle was written."
            )
