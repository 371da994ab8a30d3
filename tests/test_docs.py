import dataclasses
import inspect
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import convertkit
from convertkit.conversion import Conversion
from convertkit.runtime.model import Model
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs/python.md").read_text()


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


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(x.name, x.kind, x.default) for x in found if x.name != "self"]


def test_the_reference_has_every_public_function_with_its_real_signature():
    real = {f"convertkit.{name}": getattr(convertkit, name) for name in convertkit.__all__}
    real |= {f"model.{name}": x for name, x in vars(Model).items() if not name.startswith("_")}
    real = {name: x for name, x in real.items() if inspect.isfunction(x)}
    real["model"] = Model.__call__
    shown = re.findall(r"```python signature\n([\w.]+)\((.*?)\)\n```", REFERENCE, re.S)
    assert {name: parameters(eval(f"(lambda {text}: None)")) for name, text in shown} == {
        name: parameters(function) for name, function in real.items()
    }


def test_the_reference_has_every_error_with_its_base_and_exit_code():
    public = [getattr(convertkit, name) for name in convertkit.__all__]
    errors = {x for x in public if inspect.isclass(x)} - {convertkit.ConvertkitError}
    shown = re.findall(r"^\| `convertkit\.(\w+)` \| `(\w+)` \| (\d) ", REFERENCE, re.M)
    assert set(shown) == {(x.__name__, x.__base__.__name__, str(x.exit_code)) for x in errors}


def test_the_attributes_in_the_reference_exist(net_bundle):
    of_result = re.findall(r"^\| `result\.(\w+)`", REFERENCE, re.M)
    assert of_result == [field.name for field in dataclasses.fields(Conversion)]
    of_model, model = (
        re.findall(r"^\| `model\.(\w+)`", REFERENCE, re.M),
        convertkit.load(net_bundle),
    )
    assert of_model and all(hasattr(model, name) for name in of_model)


def test_a_bundles_loader_takes_the_options_of_load(net_bundle):
    loader = runpy.run_path(net_bundle / "loader.py")
    assert parameters(loader["load"])[1:] == parameters(convertkit.load)[1:]
