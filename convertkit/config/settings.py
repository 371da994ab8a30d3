"""Where the shipped YAML files and the caches are, and how a YAML file is read."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
import pydantic
import yaml

from convertkit.errors import BadInput, nearest
from convertkit.graph import limits

Model = TypeVar("Model", bound=pydantic.BaseModel)

_PACKAGE = Path(__file__).parent.parent
_YAML_BYTES = 2**20


def shipped(folder: str) -> Path:
    """`models` or `configs`: inside the package in a wheel, and beside it in a checkout."""
    return _PACKAGE / folder if (_PACKAGE / folder).is_dir() else _PACKAGE.parent / folder


def cache_path(*parts: str) -> Path:
    return Path(
        os.environ.get("CONVERTKIT_CACHE") or platformdirs.user_cache_dir("convertkit"), *parts
    )


def cache(*parts: str) -> Path:
    """A folder of the cache, made if need be."""
    cache_path(*parts).mkdir(parents=True, exist_ok=True)
    return cache_path(*parts)


def read_yaml(path: Path) -> dict[str, Any]:
    limits.check_file(path, _YAML_BYTES)
    try:
        with path.open("rb") as file:
            document = yaml.safe_load(file)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not valid YAML: {error}") from None
    if not isinstance(document, dict):
        raise BadInput(f"{path}: expected lines of `key: value`")
    return {str(key): value for key, value in document.items()}


def validated(model: type[Model], document: Any, where: object) -> Model:
    try:
        return model.model_validate(document)
    except pydantic.ValidationError as error:
        problems = []
        for problem in error.errors(include_input=False):
            key = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                known = (x.alias or name for name, x in model.model_fields.items())
                problems.append(f"unknown key '{key}'.{nearest(key, known)}")
            else:
                problems.append(f"{key}: {problem['msg']}")
        raise BadInput(f"{where}: {'; '.join(problems)}") from None
