"""What a release wrote or offered must keep working. Add to these pins; never edit them."""

import inspect
import itertools
import json
import shutil
import tarfile

import pytest
import typer

import convertkit
from convertkit.backends.devices import backend_for
from convertkit.bundle.writing import seal
from convertkit.cli import app
from convertkit.codegen.linking import runtime_libraries
from convertkit.codegen.relax_module import ModuleWriter
from convertkit.config.recipe import read_recipe
from convertkit.config.targets import find_target
from convertkit.runtime.format.manifest import damage, read_stored_manifest
from convertkit.runtime.model import Model
from convertkit.tuning.records import Records
from tests.attention_graphs import gluonnlp_1
from tests.backends.test_kernels import layer
from tests.conftest import ROOT, python
from tests.graphs import assert_close, small_net
from tests.programs import imported
from tests.tuning.test_tuning import convolution, is_tuned

FORMAT_1 = ROOT / "tests/fixtures/format-1"
FORMAT_2 = ROOT / "tests/fixtures/format-2"


def unpack(name, folder):
    """The archives leave out TVM's two libraries, so the installed ones take their place."""
    with tarfile.open(FORMAT_1 / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    manifest = read_stored_manifest(folder)
    for library in runtime_libraries(find_target("cpu")):
        shutil.copy(library, folder / "lib")
    ours = [name for name in manifest["checksums"] if not name.startswith("lib/libtvm")]
    assert not damage(folder, manifest, ours)
    seal(folder, manifest | {"checksums": {}})
    return folder


def test_a_format_1_bundle_opens(cli, tmp_path):
    g, bundle = small_net(), unpack("net", tmp_path)
    assert_close(convertkit.load(bundle)(**g.inputs), g.expected())
    assert cli("verify", bundle, "--json")[1]["verification"]["status"] == "passed"
    assert cli("bench", bundle, "--profile")[0] == 0


def test_a_format_1_bundle_generates_as_its_own_loader_does(cli, tmp_path):
    bundle = unpack("gpt2", tmp_path)
    assert cli("verify", bundle, "--json")[1]["verification"]["status"] == "passed"
    script = "import loader; print(loader.load().generate('w5 w9', num_beams=3))"
    text = convertkit.load(bundle).generate("w5 w9", num_beams=3)
    assert len(text.split()) > 2
    assert python("-c", script, cwd=bundle).stdout == f"{text}\n"


def test_a_format_1_recipe_opens_whole():
    assert read_recipe(FORMAT_1 / "recipe.yml") == {
        "source": "bert",
        "output": str(FORMAT_1 / "out"),
        "target": "x86-64-v3",
        "weights": "random",
        "model_config": str(FORMAT_1 / "model.yml"),
        "head": "classify",
        "inputs": ["inputs=batch,seq:int32"],
        "dims": {"seq": "1..64"},
        "precision": "int8",
        "tune": 8,
        "tune_at": "seq=32",
        "rpc": "127.0.0.1:9190/board",
        "skip_padding": True,
        "python": "python3",
        "plugins": [str(FORMAT_1 / "plugin.py")],
        "verify": False,
        "force": True,
    }


@pytest.fixture
def records_file(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVERTKIT_CACHE", str(shutil.copytree(FORMAT_1 / "cache", tmp_path / "c")))
    return Records(backend_for(find_target("x86-64-v3"), "fp32")).path


@pytest.mark.parametrize("fixtures", [FORMAT_1, FORMAT_2], ids=lambda folder: folder.name)
def test_a_tuning_record_is_used(fixtures, tmp_path, monkeypatch):
    monkeypatch.setenv("CONVERTKIT_CACHE", str(shutil.copytree(fixtures / "cache", tmp_path / "c")))
    g = convolution()
    result = g.convert(tmp_path, target="x86-64-v3")
    assert is_tuned(result)
    assert_close(convertkit.load(result)(**g.inputs), g.expected())


def test_format_1_trials_are_migrated_and_their_lines_are_kept(records_file):
    written, function = records_file.read_bytes(), imported(convolution())
    backend = backend_for(find_target("x86-64-v3"), "fp32")
    backend.optimize([function])
    (kernel,) = (x for x in ModuleWriter([function]).kernels.values() if x.kind == "reduce")
    sizes = [{"batch": 8, "seq": 512}[symbol.name] for symbol in kernel.symbols]
    assert len(Records(backend).trials(kernel, sizes)) == written.count(b'"trial"') == 31

    Records(backend).add("verdict", kernel, sizes, {"rows": 2}, 1e-5)
    assert Records(backend).best([kernel]) == {kernel.name: {"rows": 2}}
    assert records_file.read_bytes().startswith(written)


def kernel_names():
    """Of one program of each kind, for x86-64-v3."""
    names = {}
    graphs = {"net": small_net(), "convolution": convolution(), "attention": gluonnlp_1()}
    for (name, g), precision in itertools.product(graphs.items(), ["fp32", "int8"]):
        function, backend = imported(g), backend_for(find_target("x86-64-v3"), precision)
        backend.optimize([function])
        names[f"{name} {precision}"] = sorted(ModuleWriter([function]).kernels)
    return names


def test_kernels_keep_the_names_that_format_2_records_give_them():
    assert kernel_names() == json.loads((FORMAT_2 / "kernel-names.json").read_text())


@pytest.mark.parametrize(
    ("target", "precision", "inputs", "file", "name"),
    [
        ("x86-64-v3", "int8", 768, "cpu-332376fb7150", "dense_a883052eda10"),
        ("x86-64-v3", "int8", 331, "cpu-332376fb7150", "dense_957edf50fd91"),
        ("x86-64-v3", "int8x16", 768, "cpu-dfdaebc15653", "dense_1eafcd81147e"),
        ("x86-64", "int8", 768, "cpu-cc0c9041b9b1", "dense_a883052eda10"),
        ("aarch64", "int8", 768, "cpu-12d04bba4899", "dense_d7839a661aba"),
    ],
)
def test_rotated_layers_find_the_records_of_unrotated_ones(target, precision, inputs, file, name):
    function, backend = imported(layer(inputs, 96)), backend_for(find_target(target), precision)
    backend.optimize([function])
    assert Records(backend).path.stem == file
    assert name in ModuleWriter([function]).kernels


def test_newer_formats_are_refused(cli, records_file, tmp_path):
    (tmp_path / "manifest.json").write_text('{"format": 999}')
    (tmp_path / "recipe.yml").write_text("format: 999\nnew_key: 1\n")
    records_file.write_text('{"format": 999}')
    g = convolution()
    tuned = g.save(tmp_path), "--input", *g.specs, "--target", "x86-64-v3", "-o", tmp_path / "out"
    for kind, *command in [
        ("bundle", "verify", tmp_path),
        ("recipe", "convert", "--config", tmp_path / "recipe.yml"),
        ("record", "convert", *tuned),
    ]:
        code, _, error = cli(*command)
        assert (code, f"{kind} format 999" in error, "Upgrade" in error) == (2, True, True)


SIGNATURES = {
    convertkit.convert: lambda source, *, output, target="cpu", weights=None, model_config=None,
    head=None, inputs=(), dims=(), precision="fp32", tune=0, skip_padding=False, verify=True,
    force=False, python=None, plugins=(), tune_at=(), rpc=None, samples=None, strict=False,
    vocab=None, target_vocab=None, vocab_order=None, tokenizer=None, labels=(),
    dump_ir=None, keep=(): None,
    convertkit.load: lambda bundle, threads=None, replicas=1, check=True, device=0: None,
    Model.predict: lambda self, texts, pairs=None, batch_size=32, *, truncate=False,
    **options: None,
    Model.__call__: lambda self, /, *arrays, **arrays_by_name: None,
    Model.dlpack: lambda self, /, *arrays, **arrays_by_name: None,
    Model.generate: lambda self, text, *, truncate=False, **options: None,
    Model.stream: lambda self, text, *, truncate=False, **options: None,
}  # fmt: skip


@pytest.mark.parametrize("function", SIGNATURES, ids=lambda function: function.__name__)
def test_python_signatures(function):
    pinned = inspect.signature(SIGNATURES[function]).parameters
    now = inspect.signature(function).parameters.values()
    assert [x.replace(annotation=x.empty) for x in now if x.name in pinned] == [*pinned.values()]
    assert all(x.default is not x.empty for x in now if x.name not in pinned)


def test_exceptions_and_exit_codes():
    errors = convertkit.CheckFailed, convertkit.BadInput, convertkit.Unavailable
    assert [x.exit_code for x in errors if issubclass(x, convertkit.ConvertkitError)] == [1, 2, 3]


SOURCE = "--weights --model-config --head --python"
FLAGS = {
    "convert": f"{SOURCE} --target -o --output --input --dim --precision --tune --tune-at --rpc "
    "--skip-padding --keep-padding --plugin --config --verify --no-verify --force "
    "--vocab --target-vocab --vocab-order --tokenizer --labels --samples --strict --dump-ir --keep",
    "audit-ops": f"{SOURCE} --target --input --dim --plugin --keep",
    "trace": f"{SOURCE} -o --output --force",
    "run": "--inputs --text --pair -o --output --threads",
    "generate": "--ids --truncate --num-beams --length-penalty --early-stopping "
    "--no-early-stopping --no-repeat-ngram-size --forced-bos-token-id --forced-eos-token-id "
    "--min-length --max-length --min-new-tokens --max-new-tokens --do-sample --no-do-sample "
    "--temperature --top-k --top-p --seed --threads --repetition-penalty --num-return-sequences "
    "--stop-strings --decoder-start-token-id --eos-token-id --lp-alpha --lp-k --without",
    "predict": "--batch-size --truncate --threads",
    "setup": "",
    "verify": "--threads --samples --strict",
    "bench": "--dim --inputs --calls --profile --threads",
    "list": "",
}


@pytest.mark.parametrize("name", FLAGS)
def test_flags(name):
    options = typer.main.get_command(app).commands[name].params
    assert {"--json", *FLAGS[name].split()} <= {
        flag for x in options for flag in x.opts + x.secondary_opts
    }


def key_paths(value, path=""):
    if isinstance(value, dict):
        return {path} | {x for key in value for x in key_paths(value[key], f"{path}.{key}")}
    items = value if isinstance(value, list) else []
    return {path} | {x for item in items for x in key_paths(item, f"{path}[]")}


def json_keys(cli, folder):
    """Of one run of each command, and of two failures."""
    g, gpt2 = small_net(), unpack("gpt2", folder / "gpt2")
    symbol, bundle, ids = g.save(folder), folder / "bundle", ("--input", *g.specs)
    g.nodes[-1]["op"] = "NoSuchOperator"
    broken = g.save(folder, "broken")
    runs = {
        "convert": ("convert", symbol, *ids, "-o", bundle, "--tune", 1),
        "audit-ops": ("audit-ops", broken),
        "trace": ("trace", f"{ROOT}/benchmarks/text_cnn.py:build", "-o", folder / "cnn"),
        "run": ("run", gpt2, "--text", "w5 w9"),
        "generate": ("generate", gpt2, "w5"),
        "generate --ids": ("generate", gpt2, "--ids", "5"),
        "verify": ("verify", bundle),
        "bench": ("bench", bundle, "--profile"),
        "list": ("list",),
        "bad input": ("verify", folder),
        "unsupported": ("convert", broken, *ids, "-o", folder / "none"),
    }
    return {name: key_paths(cli(*run, "--json")[1]) for name, run in runs.items()}


@pytest.mark.slow
def test_json_keys(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CONVERTKIT_CACHE", str(tmp_path / "cache"))
    now = json_keys(cli, tmp_path)
    pinned = json.loads((FORMAT_1 / "json-keys.json").read_text())
    assert {name: set(keys.split()) - now[name] for name, keys in pinned.items()} == {
        name: set() for name in pinned
    }
