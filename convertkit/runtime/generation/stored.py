"""The defaults for generation that a Hugging Face model stores."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .options import GENERATION_KEYS, UNSUPPORTED_KEYS


def from_generation_config(config: Mapping[str, Any]) -> dict[str, Any]:
    return from_model_config(config)


def from_model_config(config: Mapping[str, Any]) -> dict[str, Any]:
    keys = (*GENERATION_KEYS, *UNSUPPORTED_KEYS)
    return {key: config[key] for key in keys if config.get(key) is not None}
