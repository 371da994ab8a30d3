import pytest

import convertkit
from convertkit import passes
from convertkit.backends.cpu import CpuBackend
from convertkit.ir.verifier import InvalidProgram
from tests.graphs import small_net

STAGES = ["import", *(each.name for each in CpuBackend.passes), "tir", "relax"]


def test_a_recipe_dumps_every_stage_and_leaves_other_files(cli, tmp_path):
    g, notes = small_net(), tmp_path / "ir/notes.txt"
    notes.parent.mkdir()
    notes.write_text("mine")
    (tmp_path / "recipe.yml").write_text("dump-ir: ir\nverify: false\noutput: bundle\n")
    options = "--input", *g.specs, "--config", tmp_path / "recipe.yml"
    assert cli("convert", g.save(tmp_path), *options)[0] == 0
    dumps = [f"{number:02}-{stage}.txt" for number, stage in enumerate(STAGES)]
    assert {path.name for path in notes.parent.iterdir()} == {*dumps, "notes.txt"}
    tir = (notes.parent / dumps[-2]).read_text()
    assert all(
        f"def {name}(" in tir for name in convertkit.load(tmp_path / "bundle").manifest["kernels"]
    )


@pytest.mark.parametrize(
    ("folder", "cause"), [("bundle/ir", "lies in the bundle"), ("net-symbol.json", "exists")]
)
def test_a_folder_that_cannot_hold_dumps(tmp_path, folder, cause):
    with pytest.raises(convertkit.BadInput, match=cause):
        small_net().convert(tmp_path, dump_ir=tmp_path / folder)
    assert not (tmp_path / "bundle").exists()


def test_the_pass_that_breaks_a_program_is_named(tmp_path, monkeypatch):
    def retype(functions, _):
        functions[0].outputs[0].dtype = "int8"

    monkeypatch.setattr(CpuBackend, "passes", (passes.Pass("retype", retype), *CpuBackend.passes))
    with pytest.raises(InvalidProgram, match=r"after retype: 'tanh.*should be float32"):
        small_net().convert(tmp_path)
