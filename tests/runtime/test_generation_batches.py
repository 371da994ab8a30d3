"""What a batch saves: finished texts, padding, and half of the cache."""

import tarfile

import numpy as np
import pytest

import convertkit
from convertkit.bundle.writing import seal
from convertkit.codegen.linking import runtime_libraries
from convertkit.config.targets import find_target
from convertkit.runtime.format.manifest import read_stored_manifest
from convertkit.runtime.generation.decoding import Decoder
from tests.conftest import ROOT, convert_tiny, python

SOURCES = [[5, 17, 9, 33, 8, 41, 12], [7, 3], [50, 4, 4, 21], [9]]
OPTIONS = {"max_new_tokens": 30, "no_repeat_ngram_size": 1, "eos_token_id": [17, 21]}


@pytest.fixture(scope="module")
def half_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t5")
    options = {"head": "generate", "precision": "int8", "verify": False}
    return convertkit.load(convert_tiny(folder, "t5", {"num_layers": 1}, **options))


@pytest.mark.slow
def test_a_lower_precision_verifies_with_a_cache_of_16_bits(tmp_path):
    changes = {"num_layers": 1, "d_kv": 64}
    manifest = convert_tiny(tmp_path, "t5", changes, head="generate", precision="bf16").manifest
    assert manifest["verification"]["status"] == "passed"
    assert manifest["generation"]["cache_dtype"] == "float16"


def test_a_finished_text_leaves_the_batch(half_cache, monkeypatch):
    alone = [half_cache.generate(source, **OPTIONS) for source in SOURCES]
    rows, step = [], Decoder.step
    monkeypatch.setattr(Decoder, "step", lambda self, x: rows.append(x.size) or step(self, x))
    assert half_cache.generate(SOURCES, **OPTIONS) == alone
    assert len(set(rows)) > 2
    assert sum(rows) == sum(len(tokens) - 1 for tokens in alone)


def test_a_cache_is_reused_only_once_its_call_is_over(half_cache):
    def places(decoder):
        return {pool.data_ptr() for pool in decoder.pools}

    def opened(entries):
        context = [np.full((1, 3), 5, np.int32), np.int32([3])]
        return Decoder(library, settings, context, entries)

    library = convertkit.load(half_cache.folder).library
    settings = half_cache.text.manifest["generation"]
    first, second = opened(64), opened(64)
    freed = places(first)
    assert not freed & places(second)
    del first
    assert places(opened(32)) == freed
    assert not places(opened(4096)) & places(second)
    assert len(library._lent) == 2 * len(second.pools)  # what was too small has been let go


def test_what_an_earlier_call_left_in_the_cache_is_never_read(half_cache):
    want = half_cache.generate(SOURCES, num_beams=3, **OPTIONS)
    for _, memory in half_cache.library._lent.values():
        memory[:] = 0xFF  # NaN
    assert half_cache.generate(SOURCES, num_beams=3, **OPTIONS) == want


def test_the_encoder_computes_no_padding(half_cache):
    library, sizes = half_cache.library, []

    def note(_, name, before, __, *arguments):
        if before and name.startswith("dense"):
            sizes.append([x for x in arguments if isinstance(x, int)])
        return 0

    inputs = np.full((3, 11), 5, np.int32), np.int32([11, 2, 4])
    with library.observed(note):
        memory = library.call("encode", *map(library.tensor, inputs))
    assert sizes
    assert all(11 + 2 + 4 in given for given in sizes)
    keys = library.array(memory[0])
    assert (keys.dtype, keys[1, :, :2].all()) == (np.float16, True)
    assert not keys[1, :, 2:].any()


def test_a_bundle_with_no_pages_generates_as_its_own_loader_does(tmp_path):
    with tarfile.open(ROOT / "tests/fixtures/format-2/t5.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for library in runtime_libraries(find_target("cpu")):  # the archive leaves them out
        (tmp_path / "lib" / library.name).write_bytes(library.read_bytes())
    seal(tmp_path, read_stored_manifest(tmp_path) | {"checksums": {}})
    options = OPTIONS | {"num_beams": 2, "early_stopping": True}
    got = convertkit.load(tmp_path).generate(SOURCES, **options)
    assert len(set(map(len, got))) > 2
    script = f"import loader; print(loader.load().generate({SOURCES}, **{options}))"
    assert python("-c", script, cwd=tmp_path).stdout == f"{got}\n"
