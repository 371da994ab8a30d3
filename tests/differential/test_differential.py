"""Random graphs beside live MXNet.

pytest tests/differential                                # the same few graphs each time
pytest tests/differential -n 0 -s --differential 1800    # new ones, for half an hour
pytest tests/differential --differential-seed 12345      # the one that failed
"""

import contextlib
import itertools
import random
import time

from tests.differential.running import Failed, Runner

USUAL_SEEDS = [*range(3), 13, 34, 50]


def seeds(seconds, first):
    if seconds is None:
        return USUAL_SEEDS if first is None else [first]
    deadline = time.monotonic() + seconds
    endless = itertools.count(random.randrange(10**9) if first is None else first)
    return itertools.takewhile(lambda _: time.monotonic() < deadline, endless)


def test_random_graphs_match_mxnet(pytestconfig):
    options, failures = pytestconfig.option, []
    with contextlib.closing(Runner()) as runner:
        for seed in seeds(options.differential, options.differential_seed):
            try:
                runner.check(seed)
            except Failed as failure:
                failures.append(seed)
                print(f"\nFAILED --differential-seed {seed}: {failure}", flush=True)
    print(dict(runner.counts))
    assert not failures, f"repeat each of {failures} with --differential-seed"
    assert runner.counts["calls compared"] >= runner.counts["graphs"]
