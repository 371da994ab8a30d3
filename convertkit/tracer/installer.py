"""Runs uv so that it installs from where pip would, whatever folder the user works in.

uv reads none of pip's settings, so they are translated here. It does read a `pyproject.toml` or
`uv.toml` in the working folder and above. Those are about the user's project, and a line such as
`required-version` would fail our install, so only the user's or the system's `uv.toml` counts.
"""

from __future__ import annotations

import configparser
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import platformdirs
import uv

from convertkit.errors import BadInput

# pip's options that say where packages come from, with uv's flag for each.
_FLAGS = {
    "find-links": "--find-links",
    "trusted-host": "--allow-insecure-host",
}
_INDEXES = {"index-url": "UV_DEFAULT_INDEX", "extra-index-url": "UV_INDEX"}
_UVS_OWN_INDEXES = (*_INDEXES.values(), "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")


def _config_folders(program: str) -> tuple[list[Path], Path]:
    """A program's folders of settings: the system's, and the user's."""
    system = platformdirs.site_config_dir(program, multipath=True).split(os.pathsep)
    return list(map(Path, system)), platformdirs.user_config_path(program)


def _pip_files() -> list[Path]:
    """pip's configuration files. A later one overrides an earlier one."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    system, user = _config_folders("pip")
    folders = [*system, Path("/etc")]
    if not (named and os.path.exists(named)):
        folders += [Path(os.path.expanduser("~/.pip")), user]
    files = [folder / "pip.conf" for folder in (*folders, Path(sys.prefix))]
    return [*files, Path(named)] if named else files


def _option_name(key: str) -> str:
    return key.lower().replace("_", "-").lstrip("-")


def pip_settings() -> dict[str, str]:
    """The options that `pip install` would have. pip itself need not be installed."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for file in _pip_files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(file)
        except (configparser.Error, UnicodeDecodeError):
            # The error's own text would quote a line, which may hold a password.
            raise BadInput(f"{file} is not a configuration that pip can read") from None
        for name in sections.keys() & parser.sections():
            sections[name] |= {_option_name(key): value for key, value in parser.items(name)}
    variables = {_option_name(x[4:]): y for x, y in os.environ.items() if x.startswith("PIP_")}
    in_order = (*sections.values(), variables)
    return {name: value for values in in_order for name, value in values.items() if value}


def _config_flags() -> list[str]:
    if os.environ.get("UV_CONFIG_FILE") or os.environ.get("UV_NO_CONFIG"):
        return []
    system, user = _config_folders("uv")
    for folder in (user, *system, Path("/etc/uv")):
        if os.path.isfile(folder / "uv.toml"):
            return ["--config-file", str(folder / "uv.toml")]
    return ["--no-config"]


def run_uv(
    arguments: Sequence[str], variables: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs uv without the working folder's configuration. The caller checks its exit code."""
    command = [uv.find_uv_bin(), *_config_flags(), *arguments]
    environment = {**os.environ, **(variables or {})}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def install(python: Path, packages: Sequence[str]) -> subprocess.CompletedProcess[str]:
    """Installs from pip's indexes, unless uv's own variables name others."""
    pip = pip_settings()
    flags = [f"{flag}={x}" for name, flag in _FLAGS.items() for x in pip.get(name, "").split()]
    if "cert" in pip:
        flags.append(f"--cert={os.path.expanduser(pip['cert'])}")
    variables = {}  # not flags, since an index's address may hold a password
    if not any(map(os.environ.get, _UVS_OWN_INDEXES)):
        variables = {x: " ".join(pip[name].split()) for name, x in _INDEXES.items() if name in pip}
        if "extra-index-url" in pip:  # pip takes a version from whichever index has it
            flags.append("--index-strategy=unsafe-best-match")
        if pip.get("no-index", "").lower() in ("1", "true", "yes", "on", "y", "t"):
            variables = {}
            flags.append("--no-index")
    return run_uv(["pip", "install", "--python", str(python), *flags, *packages], variables)
