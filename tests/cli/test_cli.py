import json
import os
import resource
import shutil
import sys

import numpy as np
import pytest

import convertkit
from convertkit.config.recipe import Recipe, read_recipe
from tests.conftest import ROOT, python
from tests.graphs import Graph, small_net

IDS = "--input", "ids=batch,seq:int32"


def test_help_imports_nothing_heavy():
    imported = python("-X", "importtime", "-m", "convertkit", "--help").stderr
    assert not {"numpy", "tvm", "mxnet", "pydantic"} & {
        line.split()[-1] for line in imported.splitlines()
    }


def test_run_verify_and_bench(cli, net_bundle, tmp_path):
    g = small_net()
    np.savez(tmp_path / "in.npz", **g.inputs)
    assert (
        cli("run", net_bundle, "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz")[0] == 0
    )
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["output0"], g.expected()[0], atol=1e-6)
    assert cli("verify", net_bundle, "--json")[1]["verification"]["status"] == "passed"
    _, report, _ = cli("bench", net_bundle, "--dim", "seq=7", "--profile", "--json")
    assert report["sizes"] == {"batch": 1, "seq": 7}
    assert sorted(x["kind"] for x in report["kernels"]) == ["dense", "map"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["convert", "barrt"], "Did you mean 'bart'?"),
        (["convert", "bert", "--target", "cdua"], "Did you mean 'cuda'?"),
        (["convert", "bert", "--head", "clasify"], "Did you mean 'classify'?"),
        (["convert", "bert", "--precision", "float16"], "has no precision fp16"),
        (["convert", "net", "--input", "idz=1,2"], "Did you mean 'ids'?"),
        (["convert", "net", *IDS, "--dim", "sq=3"], "Did you mean 'seq'?"),
        (["convert", "net", "--input", "ids=1,-2"], "neither a size nor a name"),
        (["convert", "net", "--input", "ids=99999999,99999999"], "over the limit"),
        (["convert", "net", *IDS, "--model-config", "typo.yml"], "which this model has no use for"),
        (["convert", "net", *IDS, "--weights", "absent.params"], "absent.params: no such file"),
        (
            ["convert", "net", *IDS, "--python", "x", "--tune", "1", "--rpc", "nonsense"],
            "HOST:PORT/KEY",
        ),
        (["convert", "--config", "typo.yml"], "Did you mean 'precision'?"),
        (["convert", "--config", "code.yml"], "not valid YAML"),
        (["run", ".", "--text", "x"], "is not a bundle"),
    ],
)
def test_mistakes_get_one_message_and_exit_code_2(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    small_net().save(tmp_path)
    (tmp_path / "typo.yml").write_text("source: bert\nprecison: int8\n")
    (tmp_path / "code.yml").write_text("source: !!python/object/apply:os.getcwd []\n")
    before = sorted(os.listdir())
    code, report, error = cli(*arguments, "--json")
    assert (code, report["exit_code"], sorted(os.listdir())) == (2, 2, before)
    assert message in error.partition("error: ")[2]


@pytest.mark.parametrize("params", ["net-0042.params", "net-7.params", "net.params"])
def test_ordinary_forms(cli, tmp_path, params):
    folder = tmp_path / "mes modèles [1]"
    folder.mkdir()
    symbol = small_net().save(folder)
    (folder / "net-0000.params").rename(folder / params)
    symbol.write_text(
        json.dumps(json.loads(symbol.read_text()), indent=1), "utf-8-sig", newline="\r\n"
    )
    recipe = "source: net\ntarget: CPU\nprecision: BFloat16\n"
    recipe += "input: ids = batch, seq :int32\nno-verify: true\noutput: à côté\n"
    (folder / "recipe.yml").write_text(recipe, "utf-8-sig", newline="\r\n")
    code, report, _ = cli(
        "convert",
        "--config",
        folder / "recipe.yml",
        "--dim",
        "seq=3",
        "--precision",
        "Float32",
        "--json",
    )
    assert (code, report["precision"], report["bundle"]) == (0, "fp32", str(folder / "à côté"))
    assert convertkit.load(report["bundle"])([[1, 2, 3]])[0].shape == (1, 3, 4)


def test_several_weight_files_are_listed(cli, tmp_path):
    small_net().save(tmp_path)
    shutil.copy(tmp_path / "net-0000.params", tmp_path / "net-0003.params")
    code, _, error = cli("convert", tmp_path / "net", *IDS, "-o", tmp_path / "out")
    assert (code, "net-0000.params" in error, "net-0003.params" in error) == (2, True, True)


def test_a_weight_of_the_wrong_shape_is_named(cli, tmp_path):
    g = small_net()
    g.weights["w1"] = g.weights["w1"].T
    code, _, error = cli("convert", g.save(tmp_path), *IDS, "-o", tmp_path / "out")
    assert (code, "(FullyConnected): float32[8, 4] must have the shape [4, 8]" in error) == (
        1,
        True,
    )
    g.nodes[3]["attrs"]["__shape__"] = "(4, 8)"
    code, _, error = cli("convert", g.save(tmp_path), *IDS, "-o", tmp_path / "out")
    assert (code, "net-0000.params: the weight 'w1' is (8, 4)" in error) == (2, True)


@pytest.mark.parametrize(
    "recipe", sorted((ROOT / "configs/recipes").iterdir()), ids=lambda path: path.name
)
def test_the_example_recipes_are_valid(recipe):
    assert Recipe(**read_recipe(recipe)).source in ("bart", "bert")


def test_names_from_a_graph_stay_text(cli, tmp_path):
    name = '[/bold]\x1b[2J"); abort(); // ../../{x}%s'
    g = Graph()
    x = g.input(g.normal(3), "n", name)
    g.weights[f"{name}!"] = g.normal(3)
    g.returning(g.elemwise_add(x, g.variable(f"{name}!"), name=name))
    code, out, _ = cli(
        "convert", g.save(tmp_path), "--input", g.specs[0], "-o", tmp_path / "out", "--no-verify"
    )
    assert (code, "\x1b" in out, "[/bold]" in out) == (0, False, True)
    with pytest.raises(convertkit.BadInput, match=r"abort\(\)"):
        convertkit.load(tmp_path / "out")(**{name: np.ones(4)})


def convert_in_child(folder, *more, **options):
    return python(
        "-m",
        "convertkit",
        "convert",
        small_net().save(folder),
        *IDS,
        "-o",
        folder / "out",
        *more,
        **options,
    )


def assert_clean_failure(done, code, message, folder):
    assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
    assert message in done.stderr
    assert not [name for name in os.listdir(folder) if "out" in name]


def test_no_linker(tmp_path):
    assert_clean_failure(
        convert_in_child(tmp_path, env={"PATH": str(tmp_path)}), 3, "no linker", tmp_path
    )


def test_no_network(tmp_path):
    done = python(
        "-m",
        "convertkit",
        "convert",
        "bart",
        "-o",
        tmp_path / "out",
        env={"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)},
    )
    assert_clean_failure(done, 3, "cannot download 'facebook/bart-base'", tmp_path)


def test_a_full_disk(tmp_path):
    def no_large_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    assert_clean_failure(
        convert_in_child(tmp_path, preexec_fn=no_large_files), 3, "File too large", tmp_path
    )


def test_a_read_only_folder(cli, tmp_path, monkeypatch):
    def refuse(path, *_):  # root may write anywhere, so the refusal is simulated
        raise PermissionError(13, "Permission denied", str(path))

    symbol = small_net().save(tmp_path)
    monkeypatch.setattr(os, "mkdir", refuse)
    code, _, error = cli("convert", symbol, *IDS, "-o", tmp_path / "out")
    assert (code, "Permission denied" in error, str(tmp_path) in error) == (3, True, True)


@pytest.mark.parametrize(
    ("module", "code", "message"),
    [
        ("import os; os.abort()", 3, "killed by SIGABRT"),
        ("raise ImportError('gone')", 0, "Unverified"),
    ],
)
def test_mxnet_crashing_or_absent(cli, tmp_path, monkeypatch, module, code, message):
    (tmp_path / "mxnet.py").write_text(module)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = cli(
        "convert",
        small_net().save(tmp_path),
        *IDS,
        "-o",
        tmp_path / "out",
        "--python",
        sys.executable,
    )
    assert (result[0], message in result[1] + result[2], (tmp_path / "out").exists()) == (
        code,
        True,
        code == 0,
    )


def test_huge_tensors_are_refused_within_a_cap_on_memory_and_time(tmp_path):
    def capped():
        resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    g = Graph()
    x = g.input(g.normal(2, 2))
    g.returning(
        g.tile(x, reps=(10**9, 10**9)), g.split(x, num_outputs=10**9), g._arange(start=0, stop=1e18)
    )
    done = python(
        "-m", "convertkit", "audit-ops", g.save(tmp_path), "--input", g.specs[0], preexec_fn=capped
    )
    assert (done.returncode, done.stdout.count("over the limit")) == (1, 3)
