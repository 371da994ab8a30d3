"""Runs calls from any thread on a fixed set of virtual machines, and survives a fork.

TVM gives a pool of workers to each thread that runs a parallel kernel, for the life of that thread.
A server's threads would each start one. A thread that forks would take its pool into the child
without the workers, and hang there on the next call or at exit. So only our own threads, one for
each replica, have pools, and callers hand their work over to them. Work too short to be worth that
(see routing.py) runs on the caller's thread alone, with no workers.

Ctrl-C can interrupt a caller between any two lines. So callers take locks only by `with`, and leave
all queueing to the replicas' threads, which signals never interrupt.
"""

from __future__ import annotations

import atexit
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from typing import Any

from ..host import FORK_GATE
from .routing import Route
from .threads import use_threads

Work = Callable[[Any], Any]  # takes a virtual machine

_MOST_ROUTES = 1024
_GRACE = 0.5  # seconds, at exit, for daemon threads to free their tensors


class _Caller:
    """A thread-local marker, by which exit can tell whether a calling thread is still alive."""


class _ThreadState(threading.local):
    caller: _Caller | None = None
    held_for_fork: ExitStack


_this_thread = _ThreadState()
_alive: weakref.WeakSet[Replicas] = weakref.WeakSet()
_callers: weakref.WeakSet[_Caller] = weakref.WeakSet()
_exiting_thread: int | None = None


def _end_thread_at_exit() -> None:
    """A daemon thread that is inside TVM when Python finalises would abort the process."""
    if _exiting_thread not in (None, threading.get_ident()):
        raise SystemExit


class _Replica:
    def __init__(self, machine: Any) -> None:
        self.machine, self.lock, self.busy = machine, threading.RLock(), False

    def run(self, work: Work, threads: int) -> Any:
        with FORK_GATE:
            pass
        with self.lock:
            _end_thread_at_exit()
            try:
                self.busy = True
                use_threads(threads)
                return work(self.machine)
            finally:
                self.busy = False


class _Job:
    """Work that is handed over. A concurrent.futures.Future would double the cost of that."""

    def __init__(self, work: Work) -> None:
        self.work, self.abandoned = work, False
        self.result: Any = None
        self.errors: list[BaseException] = []
        self.pending = threading.Lock()
        self.pending.acquire()

    def run(self, replica: _Replica, threads: int) -> None:
        try:
            if not self.abandoned:
                self.result = replica.run(self.work, threads)
        except BaseException as error:
            self.errors.append(error)
        self.pending.release()

    def wait(self) -> Any:
        try:
            self.pending.acquire()
        finally:
            self.abandoned = True
        if self.errors:
            raise self.errors.pop()  # if it stayed here, a reference cycle would keep the model
        return self.result


def _serve(jobs: queue.SimpleQueue[_Job | None], replica: _Replica, threads: int) -> None:
    while job := jobs.get():
        job.run(replica, threads)
        del job  # it refers to the model, which must be free to go while this thread waits
    jobs.put(None)  # passes the stop on to the next replica


class Replicas:
    """As many calls run at once as there are machines, each on up to `threads` threads."""

    def __init__(self, machines: Sequence[Any], threads: int) -> None:
        self._machines, self._threads = machines, threads
        self._routes: dict[Hashable, Route] = {}
        self._reset()
        with FORK_GATE:
            _alive.add(self)

    def _reset(self) -> None:
        """Threads start with the first call, in a forked child as in a new model."""
        self._replicas = [_Replica(machine) for machine in self._machines]
        self._servers: list[threading.Thread] = []
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        weakref.finalize(self, self._jobs.put, None).atexit = False

    def run(self, work: Work, size: Hashable) -> Any:
        """Gives `work(machine)`. Calls of equal `size` should take about equally long."""
        if (route := self._routes.get(size)) is None:
            if len(self._routes) >= _MOST_ROUTES:
                self._routes.clear()
            route = self._routes[size] = Route()
        # TVM reads a file for each core when it first runs on a thread, which would be wasted on a
        # thread that makes one call and ends.
        if not (has_called := _this_thread.caller is not None):
            _this_thread.caller = _Caller()
            _callers.add(_this_thread.caller)
        serial = self._threads == len(self._replicas) == 1
        replica = self._idle() if has_called and (serial or route.goes_direct()) else None
        if replica is None and not self._serving():
            replica = self._replicas[0]
        started = time.perf_counter()
        if replica is None:
            job = _Job(work)
            self._jobs.put(job)
            _end_thread_at_exit()  # no replica may be left to take the job
            result = job.wait()
        else:
            result = replica.run(work, threads=1)
        route.record(replica is not None, time.perf_counter() - started)
        return result

    def _idle(self) -> _Replica | None:
        """A replica that is free. None while calls are queued, so that none is overtaken."""
        if self._jobs.empty():
            for replica in self._replicas:
                if not replica.busy:
                    return replica
        return None

    def _serving(self) -> bool:
        """Starts the replicas' threads, and says whether any runs. None does during exit."""
        if _exiting_thread is not None:
            return False
        if len(self._servers) < len(self._replicas):
            with FORK_GATE:
                for replica in self._replicas[len(self._servers) :]:
                    arguments = self._jobs, replica, self._threads
                    server = threading.Thread(
                        target=_serve, args=arguments, name="convertkit", daemon=True
                    )
                    try:
                        server.start()
                    except RuntimeError:
                        if threading.main_thread().is_alive():
                            raise
                        break  # Python 3.12 starts no thread once the main one has ended
                    self._servers.append(server)
        return bool(self._servers)

    def _stop(self) -> None:
        self._jobs.put(None)
        for server in self._servers:
            server.join()
        for replica in self._replicas:
            with replica.lock:
                pass


def _before_fork() -> None:
    held = _this_thread.held_for_fork = ExitStack()
    held.enter_context(FORK_GATE)
    for replicas in list(_alive):
        for replica in replicas._replicas:
            held.enter_context(replica.lock)


def _after_fork_in_parent() -> None:
    _this_thread.held_for_fork.close()


def _after_fork_in_child() -> None:
    _this_thread.held_for_fork.close()
    for replicas in list(_alive):
        replicas._reset()


@atexit.register
def _stop_all() -> None:
    """Waits for calls from daemon threads, or left running by Ctrl-C, before TVM is unloaded."""
    global _exiting_thread
    with FORK_GATE:
        _exiting_thread = threading.get_ident()
        alive = list(_alive)
    for replicas in alive:
        replicas._stop()
    # Freeing a tensor enters TVM too, and a thread does that after its call, or as it is ended.
    _this_thread.caller = None
    deadline = time.monotonic() + _GRACE
    while _callers and time.monotonic() < deadline:
        time.sleep(0.005)


os.register_at_fork(
    before=_before_fork,
    after_in_parent=_after_fork_in_parent,
    after_in_child=_after_fork_in_child,
)
