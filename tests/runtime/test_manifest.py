"""Real manifests have the type that `runtime/format/schema.py` declares, and no other keys."""

import functools
import json
import runpy
from typing import get_args
from unittest import mock

import pydantic
import pytest
import typing_extensions

import convertkit
from convertkit.config.targets import PRECISIONS
from convertkit.runtime.format import schema
from convertkit.runtime.format.manifest import damage, read_manifest
from convertkit.runtime.format.migrations import upgraded
from convertkit.sources.cards import cards
from tests.conftest import convert_tiny
from tests.runtime.test_predict import TEXTS, export
from tests.test_compatibility import unpack


@functools.cache
def adapter():
    """Before Python 3.12, pydantic takes only the TypedDict of typing_extensions."""
    with mock.patch("typing.TypedDict", typing_extensions.TypedDict):
        return pydantic.TypeAdapter(runpy.run_path(schema.__file__)["Manifest"])


def assert_declared(manifest):
    assert adapter().validate_python(manifest, strict=True, extra="forbid") == manifest


def stored(folder):
    return json.loads((folder / "manifest.json").read_text())


def test_a_plain_graph(net_bundle):
    assert_declared(stored(net_bundle))


def test_a_text_bundle_verified_on_samples_in_a_lower_precision(tmp_path):
    samples = tmp_path / "texts.txt"
    samples.write_text("\n".join(TEXTS))
    options = {"labels": "a,b,c", "precision": "int8", "verify": True, "samples": samples}
    model, _ = export(tmp_path, "classify", 3, **options)
    assert model.manifest["text"]["special"]
    assert model.manifest["verification"]["top_answer_unchanged"]
    assert_declared(model.manifest)


@pytest.mark.slow
def test_a_generating_bundle(tmp_path):
    result = convert_tiny(tmp_path, "bart", head="generate", verify=False)
    assert result.manifest == stored(result.bundle) == convertkit.load(result).manifest
    assert_declared(result.manifest)


@pytest.mark.parametrize("name", ["net", "gpt2"])
def test_a_format_1_bundle_is_shown_as_it_is_stored(name, tmp_path):
    manifest = convertkit.load(unpack(name, tmp_path)).manifest
    assert manifest == stored(tmp_path)
    assert_declared(manifest)


def test_an_upgraded_manifest_is_intact_only_if_the_stored_one_is(tmp_path):
    manifest = read_manifest(unpack("gpt2", tmp_path))
    assert (manifest["text"], manifest["generation"]["paged_cache"]) == ({}, False)
    assert_declared(manifest)
    assert not damage(tmp_path, manifest, [])
    (tmp_path / "manifest.json").write_text(json.dumps(stored(tmp_path) | {"text": {}}))
    assert damage(tmp_path, read_manifest(tmp_path), [])


@pytest.mark.parametrize("change", [{"rolle": "ids"}, {"role": "id"}, {"bound": 1.5}])
def test_an_undeclared_key_or_value_is_noticed(net_bundle, change):
    manifest = stored(net_bundle)
    manifest["inputs"][0] |= change
    with pytest.raises(pydantic.ValidationError):
        assert_declared(manifest)


def test_every_head_and_precision_is_declared():
    assert {head for card in cards() for head in card.heads} == set(get_args(schema.Head))
    assert set().union(*PRECISIONS.values()) == set(get_args(schema.Precision))


@pytest.mark.parametrize("key", sorted(schema.Manifest.__required_keys__ - {"format"}))
def test_a_missing_section_is_named(net_bundle, tmp_path, key):
    (tmp_path / "manifest.json").write_text(json.dumps(stored(net_bundle) | {key: None}))
    with pytest.raises(convertkit.BadInput, match=f"lacks '{key}'"):
        read_manifest(tmp_path)


@pytest.mark.parametrize(
    ("architecture", "text", "start"),
    [("bart", {}, 2), ("t5", {}, 0), ("t5", {"decoder_start": 5}, 5), ("gnmt", {}, None)],
)
def test_migration_supplies_the_decoders_start_and_changes_no_manifest(architecture, text, start):
    manifest = {"source": {"architecture": architecture}, "text": dict(text)}
    assert upgraded(manifest)["text"].get("decoder_start") == start
    assert manifest["text"] == text
