"""Fetching a Hugging Face model's files, and reading its JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from convertkit.config.scratch import check_room
from convertkit.errors import BadInput, Unavailable
from convertkit.graph import limits

TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt"),
)


def download(repository: str, files: Sequence[str], flag: str) -> Path:
    """Fetches the files that match these globs. `flag` is the option that an error suggests."""
    import huggingface_hub
    from huggingface_hub import constants, errors

    try:
        return Path(huggingface_hub.snapshot_download(repository, allow_patterns=list(files)))
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise BadInput(
            f"'{repository}' is neither a path nor a model that Hugging Face shows"
        ) from None
    except Exception as error:  # the hub passes on whatever its HTTP client raises
        check_room(str(error), Path(constants.HF_HUB_CACHE))
        cause = str(error).strip().partition("\n")[0][:200]
        raise Unavailable(
            f"cannot download '{repository}' from Hugging Face: {cause}\n"
            f"  Without a network, give {flag} a local folder."
        ) from None


def read_json(path: Path, kind: type = dict) -> Any:
    limits.check_file(path, limits.GRAPH_BYTES)
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not valid JSON: {error}") from None
    if not isinstance(document, kind):
        raise BadInput(f"{path}: not a valid JSON {'object' if kind is dict else 'list'}")
    return document
