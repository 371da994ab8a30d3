"""Verifies convertkit's CUDA code on this machine's GPU, times it, and writes a JSON report.

It needs a driver for CUDA 13. With PyTorch installed, that is timed too. The exit status is 0 if
every check passed.
"""

from __future__ import annotations

import argparse
import ctypes
import importlib.metadata
import io
import json
import os
import platform
import queue
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

PACK = Path(__file__).resolve().parent  # in the pack, this file is __main__.py
# These run alone and in this order, in one process with PyTorch. The profiler comes last, because
# a process that has used it launches kernels more slowly.
TORCH_STEPS = ("streams", "time_calls", "time_decoding", "overlapped", "profile")

Result = dict[str, Any]


def describe_gpu(number: int) -> dict[str, Any]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise SystemExit("this machine has no NVIDIA driver") from None
    name = ctypes.create_string_buffer(256)
    count, version, major, minor = (ctypes.c_int() for _ in range(4))
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        raise SystemExit("the NVIDIA driver finds no GPU")
    if not 0 <= number < count.value:
        raise SystemExit(f"there is no GPU {number}: the driver finds {count.value}")
    driver.cuDeviceGetName(name, len(name), number)
    driver.cuDriverGetVersion(ctypes.byref(version))
    driver.cuDeviceGetAttribute(ctypes.byref(major), 75, number)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), 76, number)
    capability = f"sm_{major.value}{minor.value}"
    return {"name": name.value.decode(), "architecture": capability, "driver": version.value}


def installed(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ""


def version_of(package: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", installed(package))[:3]))


def unpack_wheels(pack: zipfile.ZipFile, python: str | None, site: Path) -> None:
    """Only those that this Python lacks, since its PyTorch may depend on its own NumPy."""
    present = {
        "numpy": version_of("numpy") >= (1, 26),
        "apache_tvm_ffi": version_of("apache-tvm-ffi") == (0, 1, 14),
        "typing_extensions": bool(installed("typing-extensions")),
        "tokenizers": version_of("tokenizers") >= (1,),
    }
    ours = f"{sys.version_info.major}.{sys.version_info.minor}"
    for package in (name for name, is_there in present.items() if not is_there):
        wheel = next((x for x in pack.namelist() if x.startswith(f"{package}-")), None)
        if wheel is None or (python != ours and package != "typing_extensions"):
            raise SystemExit(
                f"the pack has no {package} for Python {ours}. Build it with --python {ours}"
                f"{' --with-numpy' if package == 'numpy' else ''}, or run: pip install "
                "'numpy>=1.26' 'apache-tvm-ffi>=0.1.14.post0,<0.1.15' 'tokenizers>=1'"
            )
        with zipfile.ZipFile(pack.open(wheel)) as files:
            files.extractall(site)


def unpack(name: str, work: Path) -> Path:
    with zipfile.ZipFile(PACK) as pack:
        content = io.BytesIO(pack.read(f"{name}.tar.xz"))
    # Not "r|xz", whose time grows with the square of the compression ratio.
    with tarfile.open(fileobj=content, mode="r:xz", copybufsize=2**20) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(work)
    return work / name


def unpack_bundle(name: str, plan: Result, work: Path) -> None:
    bundle = unpack(name, work)
    (bundle / "lib").symlink_to(work / "runtime" / "lib")
    shutil.copyfile(work / "runtime" / "loader.py", bundle / "loader.py")
    (bundle / "plan.json").write_text(json.dumps(plan))


class Worker:
    """A process that runs steps. One that fails is replaced: after a fault, all CUDA calls fail."""

    def __init__(self, work: Path, options: argparse.Namespace, with_torch: bool) -> None:
        self._work = work
        arguments = options.device, options.rounds, options.timeout, int(with_torch)
        self._command = [sys.executable, "-m", "worker", *map(str, arguments)]
        self._start()

    def _start(self) -> None:
        paths = [PACK, self._work / "site", *filter(None, [os.environ.get("PYTHONPATH")])]
        self._log = Path(tempfile.mkdtemp(dir=self._work), "stderr")
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                self._command,
                cwd=self._work,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )

    def run(self, task: str) -> Result:
        if self._process.returncode is not None:
            self._start()
        process, started = self._process, time.monotonic()
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):  # it failed as it started, and its log says why
            process.stdin.write(f"{task}\n".encode())
        if line := process.stdout.readline():
            return json.loads(line) | {"seconds": round(time.monotonic() - started, 1)}
        process.communicate()
        reason = self._log.read_text(errors="replace")[-3000:].strip()
        return {"status": "failed", "exit": process.returncode, "reason": reason}

    def close(self) -> None:
        if self._process.returncode is None:
            self._process.kill()
            self._process.communicate()


def run_together(
    tasks: list[str], work: Path, options: argparse.Namespace
) -> Iterator[tuple[str, Result]]:
    """Runs `--jobs` tasks at a time, and gives each result as it comes."""
    workers = [Worker(work, options, with_torch=False) for _ in tasks[: options.jobs]]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(task: str) -> tuple[str, Result]:
        worker = idle.get()
        try:
            return task, worker.run(task)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(options.jobs)
    try:
        for done in as_completed([threads.submit(run, task) for task in tasks]):
            yield done.result()
    finally:
        threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()


def run_all(
    tasks: list[str], plans: Result, work: Path, options: argparse.Namespace
) -> Iterator[tuple[str, Result]]:
    """A task is BUNDLE/STEP."""
    alone = [task for step in TORCH_STEPS for task in tasks if task.endswith(f"/{step}")]
    # It starts now, so that PyTorch is imported by the time that its turn comes.
    with closing(Worker(work, options, with_torch=bool(alone))) as worker:
        unpack("runtime", work)
        names = {task.partition("/")[0] for task in tasks}
        with ThreadPoolExecutor(options.jobs) as threads:
            list(threads.map(lambda name: unpack_bundle(name, plans[name], work), names))
        yield from run_together([task for task in tasks if task not in alone], work, options)
        for task in alone:
            yield task, worker.run(task)


def summary(task: str, result: Result) -> Iterator[str]:
    """The lines to print. A step that passed and measured nothing has none."""
    if result["status"] != "passed":
        last_line = result["reason"].rpartition("\n")[2]
        yield f"{result['status']} {task}: {last_line[:160]}"
    for case, row in result.get("figures", {}).items():
        yield f"{task} {case}: " + ", ".join(f"{name} {x:.4g}" for name, x in row.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--device", type=int, default=0, help="the GPU's number")
    parser.add_argument("--only", default="", help="a regular expression for BUNDLE/STEP")
    parser.add_argument("--rounds", type=int, default=50, help="calls behind each median")
    parser.add_argument("--timeout", type=int, default=600, help="seconds for each step")
    cores = min(len(os.sched_getaffinity(0)), 8)
    parser.add_argument("--jobs", type=int, default=cores, help="untimed steps to run at once")
    options = parser.parse_args()
    if min(options.rounds, options.jobs, options.timeout) < 1:
        parser.error("--rounds, --jobs and --timeout must be at least 1")
    if not zipfile.is_zipfile(PACK):
        parser.error("run the pack that `python -m benchmarks.gpu.build` makes, not this file")
    results: dict[str, Any] = {}
    report = {
        "status": "incomplete",
        "gpu": describe_gpu(options.device),
        "python": platform.python_version(),
        "torch": installed("torch") or None,
        "steps": results,
    }
    with zipfile.ZipFile(PACK) as pack, tempfile.TemporaryDirectory() as scratch:
        index, work = json.loads(pack.read("pack.json")), Path(scratch)
        plans = index["bundles"]
        tasks = [f"{name}/{step}" for name, plan in plans.items() for step in plan["steps"]]
        if not (tasks := [task for task in tasks if re.search(options.only, task)]):
            parser.error(f"--only matches no step of: {', '.join(plans)}")
        unpack_wheels(pack, index["python"], work / "site")
        for task, result in run_all(tasks, plans, work, options):
            results[task] = result
            for line in summary(task, result):
                print(line, flush=True)
            options.output.write_text(json.dumps(report, indent=1))  # the run may be cut off
    failed = [task for task in tasks if results[task]["status"] == "failed"]
    skipped = sum(result["status"] == "skipped" for result in results.values())
    report["status"] = "failed" if failed else "passed"
    options.output.write_text(json.dumps(report, indent=1))
    print(f"Of {len(tasks)} steps, {skipped} were skipped and {len(failed)} failed", *failed)
    print(f"The report is {options.output}.")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
