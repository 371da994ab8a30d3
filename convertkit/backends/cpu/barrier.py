"""A barrier for the threads of one parallel loop.

Each thread counts its arrivals in a cache line of its own, and waits until no other count is
behind. It spins at first, and then yields its core on each try, since the thread that it waits for
may need that core. TVM's own barrier yields at once, which costs a system call for each step.

All the threads must be running. TVM gives each of its `pool_size` workers one iteration of a
parallel loop before it gives any a second, so a loop of at most that many iterations is safe.
"""

from __future__ import annotations

from contextlib import AbstractContextManager

from tvm import tirx

from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.ir import expr
from convertkit.ir.dims import Dim

_SPACING = 16  # keeps each count in cache lines of its own
_SPINS = 1024  # some tens of microseconds, where the CPU has a `pause`

_LLVM = """
declare i32 @sched_yield()
declare void @llvm.x86.sse2.pause()
define i32 @wait_for_threads(ptr %counts, i64 %thread, i64 %threads) alwaysinline {{
entry:
  %own = getelementptr [{spacing} x i64], ptr %counts, i64 %thread
  %before = load atomic i64, ptr %own monotonic, align 8
  %now = add i64 %before, 1
  store atomic i64 %now, ptr %own release, align 8
  br label %poll
poll:
  %other = phi i64 [0, %entry], [%next, %arrived], [%other, %spin], [%other, %yield]
  %tries = phi i64 [0, %entry], [%tries, %arrived], [%more, %spin], [%tries, %yield]
  %cell = getelementptr [{spacing} x i64], ptr %counts, i64 %other
  %count = load atomic i64, ptr %cell acquire, align 8
  %behind = icmp slt i64 %count, %now
  br i1 %behind, label %wait, label %arrived
wait:
  %early = icmp slt i64 %tries, {spins}
  br i1 %early, label %spin, label %yield
spin:
  {pause}
  %more = add i64 %tries, 1
  br label %poll
yield:
  %ignored = call i32 @sched_yield()
  br label %poll
arrived:
  %next = add i64 %other, 1
  %all = icmp eq i64 %next, %threads
  br i1 %all, label %done, label %poll
done:
  ret i32 0
}}
"""


class Barrier:
    """Create a barrier before its parallel loop. With one thread it emits no code."""

    def __init__(self, b: CpuBuilder, threads: Dim) -> None:
        self._b, self._threads = b, threads
        if threads != 1:
            self._counts = b.scratch([threads, _SPACING], "int64")
            with b.loop(threads) as thread:
                b.store(self._counts[thread, 0], expr.const(0, "int64"))

    def linked(self) -> AbstractContextManager[None]:
        """Links the LLVM function that `wait` calls. Each `wait` must be inside this block."""
        is_x86 = self._b.lanes > 4  # no other CPU has wider vectors here
        pause = "call void @llvm.x86.sse2.pause()" if is_x86 else ""
        text = _LLVM.format(spacing=_SPACING, spins=_SPINS, pause=pause)
        return self._b.linking(text if self._threads != 1 else None)

    def wait(self, thread: Dim) -> None:
        """Afterwards, this thread sees all that the others stored before they came here."""
        if self._threads != 1:
            self._b.do(
                lambda *operands: tirx.call_extern("int32", "wait_for_threads", *operands),
                self._counts[0, 0],
                thread,
                self._threads,
            )
