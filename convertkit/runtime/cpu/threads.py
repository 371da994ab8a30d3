"""How many threads a call uses, and TVM's pool of them."""

from __future__ import annotations

import os
import threading

from ..host import function, whole_number
from . import cgroups

_SHARE_ALL_CORES = -3
_configured = threading.local()


def thread_count(wanted: int | None, replicas: int = 1) -> int:
    """The threads of one call. By default, the replicas share the cores that the quota allows."""
    cores = len(os.sched_getaffinity(0))
    if wanted is None:
        setting = os.environ.get("TVM_NUM_THREADS", "")
        # Rounding up would have the kernel stall all threads for the rest of each period.
        share = max(int(min(cores, cgroups.cpu_quota())) // replicas, 1)
        wanted = int(setting) if setting.isdecimal() and int(setting) else share
    return 1 if wanted is True else min(whole_number("threads", wanted, 1), cores)


def use_threads(count: int) -> None:
    """Sets up the calling thread's pool. With a count of 1 it has no workers.

    TVM sizes a pool by the first list of cores that it is given, and never grows it. The second
    list lets the workers run anywhere, where the user has set TVM_BIND_THREADS.
    """
    if getattr(_configured, "count", None) != count:
        cores = [str(core) for core in sorted(os.sched_getaffinity(0))]
        for listed in (cores[:count], cores):
            function("runtime.config_threadpool")(_SHARE_ALL_CORES, min(count, len(cores)), listed)
        _configured.count = count
