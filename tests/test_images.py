"""What the Dockerfile must keep in step with. Building the images needs a container engine."""

import re
import tomllib

from packaging.requirements import Requirement

from tests.conftest import ROOT, python

DOCKERFILE = (ROOT / "Dockerfile").read_text()
STAGES = dict(re.findall(r"^FROM \S+ AS (\S+)\n(.*?)(?=^FROM|\Z)", DOCKERFILE, re.M | re.S))


def test_the_serving_image_installs_all_of_the_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extra = {Requirement(x).name for x in project["optional-dependencies"]["serve"]}
    assert extra <= set(STAGES["build-serve"].split())


def test_the_default_target_converts():
    assert list(STAGES)[-1] == "cpu"


def test_converting_without_the_compiler_says_what_is_missing(tmp_path):
    script = "import sys; sys.modules['tvm'] = None; from convertkit.cli import main; main()"
    done = python("-c", script, "convert", "bart", cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"})
    assert done.returncode == 3
    assert "needs tvm" in done.stderr and "Traceback" not in done.stderr
