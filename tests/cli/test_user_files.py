"""The user's files: their sizes are checked first, and their texts stay as they are written."""

import pytest

from convertkit.config.recipe import Recipe, read_recipe
from convertkit.config.targets import find_target
from convertkit.errors import BadInput
from convertkit.sources import catalog
from convertkit.sources.text import sentence_piece

LOOKALIKES = "no yes On 010 0x1F 1_000 1e3 1.10 .nan 12:30 2024-01-02 2024-13-45 =".split()


@pytest.fixture
def huge(tmp_path):
    with (tmp_path / "huge.yml").open("wb") as file:
        file.truncate(3 * 2**30)
    yield tmp_path / "huge.yml"
    (tmp_path / "huge.yml").unlink()


@pytest.mark.parametrize(
    "flag", "--tokenizer --vocab --target-vocab --labels --model-config --config --target".split()
)
def test_a_huge_file_is_refused_before_the_model_is_loaded(cli, flag, huge, tmp_path, monkeypatch):
    monkeypatch.delattr(catalog, "load")
    code, _, error = cli("convert", "bert", flag, huge, "-o", tmp_path / "bundle")
    assert code == 2
    assert f"{huge}: 3,221,225,472 bytes is over the limit" in error


def test_a_huge_subword_model_beside_a_checkpoint_is_not_read(huge):
    with pytest.raises(BadInput, match="over the limit"):
        sentence_piece.read_model(huge)


def recipe_of(folder, text):
    (folder / "recipe.yml").write_text(text)
    return Recipe(**{"source": "bert", **read_recipe(folder / "recipe.yml")})


def test_the_items_of_a_recipes_lists_stay_text(tmp_path):
    words = (*LOOKALIKES, "null", "~")
    recipe = recipe_of(tmp_path, f"labels: &words [{', '.join(words)}]\nkeep: *words")
    assert recipe.labels == recipe.keep == words


@pytest.mark.parametrize("word", LOOKALIKES)
def test_a_recipes_names_and_paths_stay_text(word, tmp_path):
    keys = "source", "weights", "output", "model-config", "labels"
    recipe = recipe_of(
        tmp_path, "".join(f"{key}: {word}\n" for key in keys) + f"dim: {{{word}: 4}}"
    )
    assert (recipe.source, recipe.weights, recipe.labels) == (word, word, (word,))
    assert recipe.output == recipe.model_settings == tmp_path / word
    assert recipe.dims == (f"{word}=4",)


def test_a_recipes_switches_numbers_and_nulls_keep_their_meaning(tmp_path):
    text = "<<: {labels: [no, yes]}\nforce: yes\nno-verify: no\ntune: 0x10\nweights: null\nhead:\n"
    recipe = recipe_of(tmp_path, text + "output: ~\ndims: {seq: 1_024}\nformat: 1")
    assert (recipe.force, recipe.verify, recipe.tune) == (True, True, 16)
    assert (recipe.weights, recipe.head, recipe.output) == (None, None, None)
    assert (recipe.labels, recipe.dims) == (("no", "yes"), ("seq=1024",))


def test_a_targets_name_stays_text(tmp_path):
    (tmp_path / "own.yml").write_text("name: 1.10\ndevice: cpu\n")
    assert find_target(tmp_path / "own.yml").name == "1.10"
