"""Whether a call is faster on the caller's own thread, or handed over to a replica's threads.

A hand-over wakes two threads, which takes some tens of microseconds. That is nothing to a large
call, and more than all the work of a tiny one. Where the balance lies depends on the model and on
the machine, so it is measured. Both ways give the same numbers.
"""

from __future__ import annotations

# Beyond this many seconds, a hand-over is too small a part of a call to be worth avoiding.
_LONG = 1e-3
_REMEMBERED = 3


class Route:
    """The latest times, both ways, of calls to one function with inputs of about one size."""

    def __init__(self) -> None:
        self._direct: tuple[float, ...] = ()
        self._handed_over: tuple[float, ...] = ()
        self._short_calls = 0

    def goes_direct(self) -> bool:
        # One long time is usually noise. But the work can depend on the inputs' values, so after a
        # long call on one thread, all the latest calls have to be short.
        judged = max if self._direct and max(self._direct) > _LONG else min
        if not self._handed_over or judged(self._handed_over) > _LONG:
            return False
        if not self._direct:
            return True
        faster = min(self._direct) < min(self._handed_over)
        # The slower way gets another try after 2, 4, 8... calls, in case it was only unlucky.
        self._short_calls += 1
        retry = self._short_calls > 1 and self._short_calls.bit_count() == 1
        return faster != retry

    def record(self, direct: bool, seconds: float) -> None:
        if direct:
            self._direct = (seconds, *self._direct)[:_REMEMBERED]
        if not direct or seconds > _LONG:
            self._handed_over = (seconds, *self._handed_over)[:_REMEMBERED]
