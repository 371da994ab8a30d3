"""Upgrades the manifest of an older bundle, so that the rest of the code sees one shape.

`read_manifest` applies this, and nothing writes the result back. Keys were added within format 2
as well, so each step looks for its key and not at the format's number. A stored reference has a
migration of its own, in `verify/migration.py`.
"""

from __future__ import annotations

from .schema import Generation, Manifest, TextSettings

# This is the only place where the runtime knows a model by name.
_DECODER_STARTS = {"bart": 2, "t5": 0}


def _text(stored: Manifest) -> TextSettings:
    text = stored.get("text", {}).copy()
    if (architecture := stored["source"].get("architecture")) in _DECODER_STARTS:
        text.setdefault("decoder_start", _DECODER_STARTS[architecture])
    return text


def _generation(stored: Manifest) -> Generation:
    generation = stored["generation"].copy()
    generation.setdefault("search", "transformers")
    generation.setdefault("argument_order", list(range(len(stored["inputs"]))))
    generation.setdefault("padded_past", False)
    generation.setdefault("screened", False)
    # Pages and `cache_dtype` came in one release.
    generation.setdefault("paged_cache", "cache_dtype" in generation)
    generation.setdefault("cache_dtype", "float32")
    return generation


def upgraded(stored: Manifest) -> Manifest:
    """A copy with the keys that `stored` lacks, each with the value that its absence meant."""
    manifest = stored.copy()
    manifest.setdefault("calling_convention", 1)
    manifest["source"] = stored["source"].copy()
    manifest["source"].setdefault("settings", [])
    manifest["text"] = _text(stored)
    manifest.setdefault("paddable", {})
    if "generation" in stored:
        manifest["generation"] = _generation(stored)
    return manifest
