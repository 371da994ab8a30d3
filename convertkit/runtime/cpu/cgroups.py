"""The CPU quota of a container or a systemd unit, from Linux's control groups, v1 and v2."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def cpu_quota(proc: Path = Path("/proc/self")) -> float:
    """How many cores' worth of time the process may use: the lowest limit of any of its groups."""
    try:
        return min(map(_limit, _group_folders(proc)), default=math.inf)
    except OSError:  # a kernel or a sandbox without control groups
        return math.inf


def _lines(path: Path) -> list[str]:
    return os.fsdecode(path.read_bytes()).splitlines()


def _group_folders(proc: Path) -> Iterator[Path]:
    """The folders of the process's CPU group and of its ancestors, as far as they are mounted."""
    groups = {}
    for line in _lines(proc / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = PurePosixPath(path)
        elif "cpu" in controllers.split(","):
            groups["cgroup"] = PurePosixPath(path)
    for line in _lines(proc / "mountinfo"):
        mount, _, filesystem = line.partition(" - ")
        if (group := groups.get(filesystem.partition(" ")[0])) is None:
            continue
        # A container often has only its own group mounted, which is then the mount's root.
        root, mount_point = map(_unescaped, mount.split(" ")[3:5])
        if group.is_relative_to(root) and ".." not in group.parts:
            below = group.relative_to(root)
            yield from (Path(mount_point, each) for each in (below, *below.parents))


def _unescaped(path: str) -> str:
    """mountinfo writes spaces and backslashes in octal. systemd's names often have the latter."""
    return path.replace("\\040", " ").replace("\\134", "\\")


def _limit(folder: Path) -> float:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((folder / name).read_text() for name in names).split()
        except OSError:
            continue
        if quota not in ("max", "-1"):
            return int(quota) / int(period)
    return math.inf
