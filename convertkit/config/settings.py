"""Where the shipped YAML files and the caches are, and how a YAML file is read."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
import pydantic
import yaml

from convertkit.errors import BadInput, nearest
from convertkit.graph import limits

Model = TypeVar("Model", bound=pydantic.BaseModel)

_PACKAGE = Path(__file__).parent.parent
_STR, _INT, _NULL, _MERGE = (f"tag:yaml.org,2002:{x}" for x in ("str", "int", "null", "merge"))


def shipped(folder: str) -> Path:
    """The folder `models` or `configs`: in the package in a wheel, and beside it in a checkout."""
    return _PACKAGE / folder if (_PACKAGE / folder).is_dir() else _PACKAGE.parent / folder


def cache_path(*parts: str) -> Path:
    return Path(
        os.environ.get("CONVERTKIT_CACHE") or platformdirs.user_cache_dir("convertkit"), *parts
    )


def cache(*parts: str) -> Path:
    """A folder of the cache, made if need be."""
    cache_path(*parts).mkdir(parents=True, exist_ok=True)
    return cache_path(*parts)


def _as_written(node: yaml.Node) -> yaml.Node:
    return yaml.ScalarNode(_STR, node.value) if isinstance(node, yaml.ScalarNode) else node


def _text_value(node: yaml.Node) -> yaml.Node:
    """Keeps YAML from reading `no`, `010` or a date in a text, or in a list of them, as a value.

    A null by itself still leaves the key unset, and a size in `name: size` is still a number.
    """
    if isinstance(node, yaml.SequenceNode):
        return yaml.SequenceNode(node.tag, [_as_written(item) for item in node.value])
    if isinstance(node, yaml.MappingNode):
        entries = [
            (key if key.tag == _MERGE else _as_written(key), x if x.tag == _INT else _as_written(x))
            for key, x in node.value
        ]
        return yaml.MappingNode(node.tag, entries)
    return node if node.tag == _NULL else _as_written(node)


def read_yaml(path: Path, is_text: Callable[[str], bool] = lambda key: False) -> dict[str, Any]:
    """Reads lines of `key: value`. Where `is_text(key)`, the value stays as it is written."""
    limits.check_file(path, limits.YAML_BYTES)
    try:
        with path.open("rb") as file:
            loader = yaml.SafeLoader(file)
            root = loader.get_single_node()
        if isinstance(root, yaml.MappingNode):
            loader.flatten_mapping(root)
            root.value = [
                (key, _text_value(x) if isinstance(key.value, str) and is_text(key.value) else x)
                for key, x in root.value
            ]
        document = root and loader.construct_document(root)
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
