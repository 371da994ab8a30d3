"""Every option of a conversion. A YAML recipe holds any of them."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from convertkit.config.settings import read_yaml, validated
from convertkit.errors import BadInput

RECIPE_FORMAT = 1

_FLAG_NAMES = {"input": "inputs", "dim": "dims", "plugin": "plugins"}
_PATHS = ("output", "model_config", "samples", "dump_ir", "vocab", "target_vocab")
_MAYBE_PATHS = ("source", "weights", "target", "python", "tokenizer", "labels")


def _as_list(value: Any) -> Any:
    if isinstance(value, dict):
        return [f"{key}={item}" for key, item in value.items()]
    return [value] if isinstance(value, str | Path) else value


def _as_text(value: Any) -> Any:
    return value.__fspath__() if hasattr(value, "__fspath__") else value


Text = Annotated[str, pydantic.BeforeValidator(_as_text)]
Texts = Annotated[tuple[Text, ...], pydantic.BeforeValidator(_as_list)]


class Recipe(pydantic.BaseModel, extra="forbid", frozen=True, populate_by_name=True):
    source: Text
    output: Path | None = None
    target: Text = "cpu"
    weights: Text | None = None
    model_settings: Path | None = pydantic.Field(
        None, alias="model_config"
    )  # pydantic owns that name
    head: str | None = None
    vocab: Path | None = None
    target_vocab: Path | None = None
    vocab_order: Literal["zoo", "file"] | None = None
    tokenizer: Text | None = None
    labels: Annotated[
        tuple[Annotated[str, pydantic.BeforeValidator(str)], ...],
        pydantic.BeforeValidator(_as_list),
    ] = ()
    inputs: Texts = ()
    dims: Texts = ()
    keep: Texts = ()
    precision: str = "fp32"
    tune: pydantic.NonNegativeInt = 0
    tune_at: Texts = ()
    rpc: str | None = None
    skip_padding: bool = False
    python: Text | None = None
    plugins: Texts = ()
    verify: bool = True
    samples: Path | None = None
    strict: bool = False
    dump_ir: Path | None = None
    force: bool = False


def _beside(recipe: Path, value: Any, always: bool) -> Any:
    if not isinstance(value, str):
        return value
    joined = recipe.parent / Path(value).expanduser()
    named = (joined, Path(f"{joined}-symbol.json"), Path(str(joined).rpartition(".py:")[0] + ".py"))
    is_word = "/" not in value and "." not in value  # a catalog name, a target or `random`
    return (
        str(joined)
        if always or (any(x.exists() for x in named) and not (is_word and joined.is_dir()))
        else value
    )


def _field_name(key: str) -> str:
    name = key.replace("-", "_")
    return _FLAG_NAMES.get(name, name)


def _is_text(key: str) -> bool:
    """Whether a recipe's key holds texts or paths, and not a switch or a number."""
    for name, field in Recipe.model_fields.items():
        if _field_name(key) in (name, field.alias):
            return field.annotation not in (bool, int, float)
    return False


def read_recipe(path: Path) -> dict[str, Any]:
    """Keys may be spelt as the flags are. Paths are relative to the recipe."""
    values = {_field_name(key): value for key, value in read_yaml(path, _is_text).items()}
    version = values.pop("format", RECIPE_FORMAT)
    if version != RECIPE_FORMAT:
        raise BadInput(
            f"{path} has recipe format {version}, and this release reads format {RECIPE_FORMAT}. "
            "Upgrade convertkit."
        )
    if "no_verify" in values:
        values["verify"] = not values.pop("no_verify")
    validated(Recipe, {"source": "", **values}, path)
    for key in values.keys() & {*_PATHS, *_MAYBE_PATHS}:
        values[key] = _beside(path, values[key], key in _PATHS)
    if "plugins" in values:
        values["plugins"] = [_beside(path, plugin, True) for plugin in _as_list(values["plugins"])]
    return values
