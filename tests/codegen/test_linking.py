"""Fetching the runtime of another architecture."""

import os
import platform

import pytest

from convertkit.codegen import linking
from convertkit.config.targets import find_target
from convertkit.errors import Unavailable


def test_the_fetch_follows_pips_settings_and_not_the_working_folders(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('[tool.uv]\nrequired-version = "==0.0.1"\n')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(linking, "cache", lambda _: tmp_path)
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    for name in [x for x in os.environ if x.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(Unavailable, match=r"(?s)cannot fetch TVM's aarch64 runtime.*--find-links"):
        linking.runtime_libraries(find_target("aarch64"))
