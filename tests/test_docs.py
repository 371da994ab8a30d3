import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(page):
    blocks = re.findall(r"```console\n(.*?)```", page.read_text(), re.S)
    return re.findall(r"^\$ (.*)", "".join(blocks), re.M)


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.stem)
@pytest.mark.slow
def test_the_commands_run_as_written(page, tmp_path):
    for folder in ("benchmarks", "configs", "docs"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "HF_HUB_OFFLINE": "1"}
    for command in commands(page):
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=environment, capture_output=True, check=False
        )
        assert done.returncode == 0, (command, done.stderr.decode())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_listings_of_the_example_are_what_the_compiler_writes(cli, tmp_path, monkeypatch):
    page = ROOT / "docs/architecture.md"
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    monkeypatch.chdir(tmp_path)
    convert, trace = (command.split()[1:] for command in commands(page))
    assert cli(*convert, "--no-verify")[0] == cli(*trace)[0] == 0
    listings = re.findall(r"```text (\S+)\n(.*?)```", page.read_text(), re.S)
    assert len(listings) > 3
    for name, listing in listings:
        text, position = Path(name).read_text(), 0
        for piece in listing.split("...\n"):
            position = text.find(piece, position)
            assert position >= 0, f"{name} lacks:\n{piece}"


def test_the_list_of_operators_is_current():
    script = runpy.run_path(ROOT / "docs/list_operators.py")
    assert script["page"]() == script["PAGE"].read_text(), "run docs/list_operators.py"
