"""The defaults for generation that a Hugging Face model stores.

A key is dropped only if it is known to change no token. All others reach the bundle, which
implements them or refuses them by name when it is asked to generate.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .options import GENERATION_KEYS, UNSUPPORTED_KEYS

_NO_EFFECT = frozenset(
    (
        # About the file, and about the form in which Transformers returns results.
        "_from_model_config _commit_hash _original_object_hash transformers_version pad_token_id "
        "output_attentions output_hidden_states output_scores output_logits "
        "return_dict_in_generate return_legacy_cache "
        # Other ways to compute the same tokens.
        "use_cache cache_config max_cache_len compile_config disable_compile low_memory "
        "prefill_chunk_size continuous_batching_config prompt_lookup_num_tokens "
        "max_matching_ngram_size "
        # Read only when the caller brings an assistant model.
        "num_assistant_tokens num_assistant_tokens_schedule assistant_confidence_threshold "
        "assistant_lookbehind target_lookbehind"
    ).split()
)


def from_generation_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults in generation_config.json. bos_token_id stays, as a fallback start token."""
    return {
        key: value
        for key, value in config.items()
        if value is not None
        and key not in _NO_EFFECT
        and not (key == "cache_implementation" and value != "quantized")
    }


def is_option(key: str) -> bool:
    return key in GENERATION_KEYS or key in UNSUPPORTED_KEYS


def is_about_generation(key: str) -> bool:
    """Whether a key of config.json is one that a generation config could hold."""
    return is_option(key) or key in _NO_EFFECT


def from_model_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults in an older config.json, which mixes them with the model's settings."""
    return {key: value for key, value in config.items() if is_option(key) and value is not None}
