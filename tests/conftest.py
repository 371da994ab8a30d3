import functools
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, settings

import convertkit
from tests.graphs import small_net

ROOT = Path(__file__).parent.parent
os.environ["CONVERTKIT_VERIFY_IR"] = "1"  # after every pass, in child processes too

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

BERT_TEXT = {"lower": True, "release": "v0.10", "template": "cls $A sep"}  # settings of an export
STACK = {"units": 24, "hidden_size": 40, "num_heads": 3, "num_layers": 2}
T5 = {"d_model": 20, "d_kv": 6, "d_ff": 24, "num_heads": 3, "num_layers": 2}
TINY = {
    **dict.fromkeys(("bert", "roberta", "xlmr", "gpt2"), STACK | {"max_length": 48}),
    **dict.fromkeys(("albert", "electra"), STACK | {"max_length": 48, "embed_size": 16}),
    **dict.fromkeys(("t5", "mt5"), T5),
    "bart": {"ENCODER": STACK, "DECODER": STACK, "max_src_length": 48, "max_tgt_length": 40},
}


def tiny_config(folder, name, **changes):
    path = folder / "model.yml"
    path.write_text(yaml.safe_dump({"MODEL": {"vocab_size": 61, **TINY[name], **changes}}))
    return path


def convert_tiny(folder, name, changes=None, **options):
    """A catalog model with random weights, verified against MXNet unless the options say not."""
    config = tiny_config(folder, name, **(changes or {}))
    return convertkit.convert(
        name, model_config=config, **{"weights": "random", "output": folder / "bundle", **options}
    )


def convert_stock(source, settings=None, **options):
    """Converts a checkpoint, and answers each question with the stock script's value."""
    try:
        return convertkit.convert(source, settings=settings, **options)
    except convertkit.Unsettled as asked:
        first = {name: choices[0] for name, choices in asked.settings.items()}
    return convertkit.convert(source, settings=first | (settings or {}), **options)


def python(*arguments, **options):
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": paths, **options.pop("env", {})}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=environment, check=False, **options
    )


def example_code(containing):
    """The block of Python in docs/architecture.md that has these words."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S)
    (block,) = (block for block in blocks if containing in block)
    return textwrap.dedent(block)


def pytest_addoption(parser):
    parser.addoption("--rows", metavar="PATTERN", help="run these operator rows, each on its own")
    parser.addoption(
        "--differential",
        type=float,
        metavar="SECONDS",
        help="compare random graphs with MXNet for this long, from a random seed",
    )
    parser.addoption(
        "--differential-seed",
        type=int,
        metavar="SEED",
        help="compare the random graph of this seed; with --differential, start from it",
    )


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Tuning records must not come from, or reach, the user's cache."""
    os.environ["CONVERTKIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cli(capfd, monkeypatch):
    """Runs the command line in this process. Gives the exit code, stdout and stderr."""
    from convertkit.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["convertkit", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capfd.readouterr()
        return stopped.value.code, json.loads(out) if "--json" in arguments else out, err

    return run


@pytest.fixture(
    params=[
        pytest.param("emulator", marks=pytest.mark.slow),
        pytest.param("card", marks=pytest.mark.gpu),
    ]
)
def on_gpu(request):
    """Runs a module of CUDA checks, with its arguments, in a process of its own."""
    from tests.backends.gpus import run_checks

    return functools.partial(run_checks, request.param)


@pytest.fixture(scope="session")
def net_bundle(tmp_path_factory):
    return small_net().convert(tmp_path_factory.mktemp("net"), verify=True).bundle


@pytest.fixture(scope="session")
def bart_bundle(tmp_path_factory):
    return convert_tiny(tmp_path_factory.mktemp("bart"), "bart", head="features").bundle
