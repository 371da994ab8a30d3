"""Reads the flags of the run that wrote a checkpoint from its training script's log.

A run opens with argparse's `Namespace(flag=value, ...)`. Reruns append to the same file, and other
runs' logs lie in the same folders, so a run counts only if nothing shows that it is another's.
"""

from __future__ import annotations

import ast
import contextlib
import filecmp
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from convertkit.graph import limits
from convertkit.sources.cards.scripts import Script
from convertkit.sources.model_settings import Settings

_LARGEST_LOG = 256 * 2**20
_LONGEST_LINE = 2**16
_OPENING = "Namespace("
_SAVED = re.compile(r"(?:[Pp]arams saved in:|Save best parameters to) (.+)")
# train_gnmt.py logs no flags but these.
_SEARCH = re.compile(r"Use beam_size=(\d+), alpha=([\d.]+), K=(\d+)")


@dataclass
class Run:
    log: Path
    flags: Settings
    saved: list[Path] = field(default_factory=list)  # as logged, so from its working folder


def _flags(text: str) -> Settings:
    """The flags in `Namespace(...)` that are plain values. A damaged line has none."""
    try:
        call = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}
    flags = {}
    for keyword in call.keywords if isinstance(call, ast.Call) else ():
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            flags[str(keyword.arg)] = ast.literal_eval(keyword.value)
    return flags


def read_runs(log: Path) -> list[Run]:
    limits.check_size(log, _LARGEST_LOG)
    runs: list[Run] = []
    lists_flags = False
    with log.open(encoding="utf-8", errors="replace") as file:
        while line := file.readline(_LONGEST_LINE):
            if _OPENING in line:
                lists_flags = True
                runs.append(Run(log, _flags(line[line.index(_OPENING) :].strip())))
            elif not lists_flags and (search := _SEARCH.search(line)):
                call = "Namespace(beam_size={}, lp_alpha={}, lp_k={})".format(*search.groups())
                runs.append(Run(log, _flags(call)))
            elif runs and (saved := _SAVED.search(line)):
                runs[-1].saved.append(Path(saved[1].strip().replace("\\", "/")))
    return runs


def _is_other_file(path: Path, file: Path) -> bool:
    return path.is_file() and not (path.samefile(file) or filecmp.cmp(path, file, shallow=False))


def _saves_of(run: Run, file: Path) -> Iterator[Path]:
    """The paths that the run saved to and that may be `file`, which may have been moved since."""
    for path in run.saved:
        if path.name == file.name and not _is_other_file(run.log.parent / path, file):
            yield path


def _writers(runs: Sequence[Run], file: Path) -> list[Run]:
    """The runs that may have saved `file`. If several saved to one path, the last one counts."""
    saves = [(run, path) for run in runs for path in _saves_of(run, file)]
    if still_there := [run for run, path in saves if (run.log.parent / path).is_file()]:
        return still_there[-1:]
    last = {(run.log, path): run for run, path in saves}
    if same_folder := [x for (_, path), x in last.items() if path.parent.name == file.parent.name]:
        return same_folder
    # A folder of another name may have been put aside between two runs.
    beside = [run for run in last.values() if run.log.parent == file.parent]
    return beside or [run for run, _ in saves]


def _holds_another_run(folder: Path, script: Script, file: Path) -> bool:
    """Whether the script's checkpoints in this folder show that its log is not about `file`."""
    if script.logs_every_save:  # the log itself tells
        return False
    theirs = [x for x in folder.glob("*.params") if re.fullmatch(script.checkpoint, x.name)]
    return bool(theirs) and all(_is_other_file(path, file) for path in theirs)


def _possible(runs: Sequence[Run], script: Script, file: Path) -> list[Run]:
    """The runs that may have made this checkpoint."""
    if writers := _writers(runs, file):
        return writers
    only_read = [run for run in runs if run.flags.get(script.inference_flag or "")]
    trained = [run for run in runs if run not in only_read]
    if script.logs_every_save:
        is_stock_name = re.fullmatch(script.checkpoint, file.name)
        trained = trained if is_stock_name and not any(run.saved for run in trained) else []
    return trained or [
        run for run in only_read if Path(str(run.flags.get(script.weights_flag))).name == file.name
    ]


def logged_flags(
    script: Script, file: Path, fits: Callable[[Settings], bool]
) -> tuple[Settings, str] | None:
    """The flags on which all runs agree that may have written `file`, and their log's name.

    `fits` says whether a run's flags can be those of this checkpoint.
    """
    file = file.parent.resolve() / file.name
    for folder in (file.parent, file.parent.parent) if script.log else ():
        if _holds_another_run(folder, script, file):
            break
        logs = sorted(filter(Path.is_file, folder.glob(script.log or "")))
        runs = [run for log in logs for run in read_runs(log) if fits(run.flags)]
        if possible := _possible(runs, script, file):
            first, *others = (run.flags for run in possible)
            agreed = {
                name: value
                for name, value in first.items()
                if all(name in flags and flags[name] == value for flags in others)
            }
            return agreed, possible[-1].log.name
    return None
