"""Every option of a conversion. A YAML recipe holds any of them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from convertkit.config.settings import read_yaml, validated
from convertkit.errors import BadInput

RECIPE_FORMAT = 1

_FLAG_NAMES = {"input": "inputs", "dim": "dims", "plugin": "plugins", "set": "settings"}
_PATHS = ("output", "model_config", "samples", "dump_ir", "vocab", "target_vocab")
_MAYBE_PATHS = ("source", "weights", "target", "python", "tokenizer", "labels")


def _as_list(value: Any) -> Any:
    if isinstance(value, dict):
        return [f"{key}={item}" for key, item in value.items()]
    return [value] if isinstance(value, str | Path) else value


def _as_text(value: Any) -> Any:
    return value.__fspath__() if hasattr(value, "__fspath__") else value


def _setting_value(value: Any) -> Any:
    """Reads a text as the switch, number or list that it spells. Any other stays a text."""
    if isinstance(value, Mapping):
        return {key: _setting_value(item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    text = value.strip()
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false", "null") else text)
    except ValueError:
        return text


def as_settings(given: Any) -> Any:
    """Takes a mapping, or texts of the form KEY=VALUE."""
    if given is None or isinstance(given, Mapping):
        return _setting_value(given or {})
    pairs = [str(item).partition("=") for item in _as_list(given)]
    if bad := [key for key, equals, _ in pairs if not (key.strip() and equals)]:
        raise BadInput(f"--set takes KEY=VALUE, not '{bad[0]}'")
    return {key.strip(): _setting_value(value) for key, _, value in pairs}


Text = Annotated[str, pydantic.BeforeValidator(_as_text)]
Texts = Annotated[tuple[Text, ...], pydantic.BeforeValidator(_as_list)]


def spelt(value: object) -> str:
    """A setting's value, as --set takes it."""
    return value if isinstance(value, str) else json.dumps(value)


def _flag_values(name: str, value: Any) -> list[str]:
    """What follows an option's flag, each time that it is given."""
    if name == "settings":
        return [f"{key}={spelt(item)}" for key, item in value.items()]
    if name == "labels":
        return [",".join(value)]
    return list(value) if isinstance(value, tuple) else [str(value)]


class Recipe(pydantic.BaseModel, extra="forbid", frozen=True, populate_by_name=True):
    source: Text
    output: Path | None = None
    target: Text = "cpu"
    weights: Text | None = None
    model_settings: Path | None = pydantic.Field(
        None, alias="model_config"
    )  # pydantic owns that name
    settings: Annotated[dict[str, Any], pydantic.BeforeValidator(as_settings)] = {}
    revision: Text | None = None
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
    text_column: Text | None = None
    pair_column: Text | None = None
    gold_column: Text | None = None
    strict: bool = False
    dump_ir: Path | None = None
    force: bool = False

    def as_flags(self) -> list[str]:
        """The source, and the flags for the options that differ from their defaults."""
        flags = {field: flag for flag, field in _FLAG_NAMES.items()}
        words = [self.source]
        for name, value in self.model_dump(by_alias=True, exclude_defaults=True).items():
            flag = "--" + flags.get(name, name).replace("_", "-")
            if isinstance(value, bool):
                words.append(flag if value else f"--no-{flag[2:]}")
            elif name != "source":
                words += [word for text in _flag_values(name, value) for word in (flag, text)]
        return words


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
    """Reads a recipe. Keys may be spelt as the flags are, and paths are relative to the file."""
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
