"""Python environments for MXNet, which needs an older Python and NumPy than convertkit does."""

from __future__ import annotations

import logging
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import filelock

from convertkit.config.scratch import check_room
from convertkit.config.settings import cache, cache_path
from convertkit.errors import Unavailable
from convertkit.tracer import installer

_FOLDER = "environments"
_OLDEST = 10  # minor version of Python


class MissingModule(Unavailable):
    """The child's interpreter lacks a package that the job needs, or cannot be made."""


@dataclass(frozen=True)
class Environment:
    name: str
    packages: tuple[str, ...]
    newest: int  # minor version of Python
    needs: str

    def python(self) -> str:
        """The interpreter: one shipped in convertkit's prefix, or else one made in the cache."""
        for home in (Path(sys.prefix, _FOLDER, self.name), cache_path(_FOLDER, self.name)):
            if _is_ready(home):
                return str(home / "bin" / "python")
        home = cache(_FOLDER) / self.name
        with filelock.FileLock(f"{home}.lock"):
            if not _is_ready(home):
                self._make(home)
        return str(home / "bin" / "python")

    def _make(self, home: Path) -> None:
        logging.getLogger("convertkit").warning(
            "Installing %s into %s. This is done once.", self.name, home
        )
        shutil.rmtree(home, ignore_errors=True)
        suits = sys.version_info[1] <= self.newest
        base = sys.executable if suits else f"cpython>=3.{_OLDEST},<3.{self.newest + 1}"
        # uv downloads an interpreter only if the machine has none that suits.
        options = ["--no-project", "--python-preference", "system", "--python", base]
        done = installer.run_uv(["venv", *options, str(home)])
        if not done.returncode:
            done = installer.install(home / "bin" / "python", self.packages)
        if done.returncode:
            check_room(done.stderr, home.parent)
            raise MissingModule(
                f"cannot install {self.name}, which needs {self.needs}, and Python "
                f"3.{_OLDEST} to 3.{self.newest}. --python can name an interpreter that has "
                f"it.\n{done.stderr[-600:]}"
            )
        (home / "ready").touch()


def _is_ready(home: Path) -> bool:
    return (home / "ready").exists() and (home / "bin" / "python").exists()


MXNET_2 = Environment(
    "mxnet-2.0.0b1", ("mxnet==2.0.0b1", "numpy==1.26.4", "setuptools<81"), 12, "a network"
)
GLUONNLP_0 = Environment(
    "gluonnlp-0.10.0",
    ("gluonnlp==0.10.0", "mxnet==1.9.1", "numpy==1.23.5", "setuptools<81"),
    11,
    "a network, gcc",
)
