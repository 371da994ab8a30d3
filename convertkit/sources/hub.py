"""Fetching a Hugging Face model's files, reading its JSON, and finding its card."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from convertkit.config.scratch import check_room
from convertkit.errors import BadInput, Unavailable
from convertkit.graph import limits
from convertkit.sources.cards import Card, cards

TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "config.json"),
)


def families() -> dict[str, Card]:
    """The cards that read Hugging Face models, by `model_type`."""
    return {card.huggingface.model_type: card for card in cards() if card.huggingface}


def download(repository: str, files: Sequence[str], flag: str, revision: str | None = None) -> Path:
    """Fetches the files that match these globs, into a folder that is named after their commit.

    `flag` is the option that an error suggests.
    """
    import huggingface_hub
    from huggingface_hub import constants, errors

    try:
        return Path(
            huggingface_hub.snapshot_download(
                repository, revision=revision, allow_patterns=list(files)
            )
        )
    except errors.GatedRepoError:
        raise Unavailable(
            f"'{repository}' is a gated model. Ask for access on its page at Hugging Face, "
            "then log in with `hf auth login`, or set HF_TOKEN."
        ) from None
    except errors.RevisionNotFoundError:
        raise BadInput(
            f"'{repository}' has no branch, tag or commit '{revision or 'main'}'. "
            "Give one of its own as --revision."
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise BadInput(
            f"'{repository}' is neither a path nor a model that Hugging Face shows. "
            "For a private model, log in with `hf auth login`, or set HF_TOKEN."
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
