"""Packaged models. Nothing is compiled."""

import io
import tarfile
import zipfile

import numpy as np
import pytest

import convertkit
from convertkit import sources
from convertkit.config.recipe import Recipe
from convertkit.sources import archives
from convertkit.sources.source import Request
from tests.graphs import small_net

VOCABULARY = "\n".join(["<unk>", *"a b c d e f g h i".split()]).encode()


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(files, mode="w:gz", links=()):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode) as archive:
        for name, target in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    small_net().save(folder)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def resolved(folder, name, content, **options):
    (folder / name).write_bytes(content)
    (folder / "scratch").mkdir()
    return sources.resolve(Request.of(Recipe(source=folder / name, **options), folder / "scratch"))


@pytest.mark.parametrize(
    ("name", "packed"),
    [
        ("model.tar.gz", lambda x: tarred({f"./model/{k}": v for k, v in x.items()})),
        ("model.tar", lambda x: tarred(x | {"._net-symbol.json": b"macOS"}, "w")),
        ("model.tar.gz", lambda x: tarred({"model_algo-1": zipped(x)})),
        ("model_algo-1", zipped),
        ("net.MAR", lambda x: zipped(x | {"MAR-INF/MANIFEST.json": "{}", "handler.py": "1 / 0"})),
    ],
)
def test_a_packaged_export_is_found(tmp_path, export, name, packed):
    source = resolved(tmp_path, name, packed(export))
    assert source.name == name
    np.testing.assert_array_equal(source.weights["w0"], small_net().weights["w0"])


def test_a_vocabulary_may_be_zipped_or_lie_in_the_archive(tmp_path, export):
    (tmp_path / "words.zip").write_bytes(zipped({"words.vocab": VOCABULARY}))
    for folder, vocab in (("a", tmp_path / "words.zip"), ("b", "words.list")):
        (tmp_path / folder).mkdir()
        content = zipped(export | {"words.list": VOCABULARY})
        assert resolved(
            tmp_path / folder, "net.zip", content, vocab=vocab, settings={"lower": False}
        ).text.tokenizer


@pytest.mark.parametrize(
    ("packed", "cause"),
    [
        (lambda x: tarred(x | {"../../escaped": b"x"}), "leads out of its folder"),
        (lambda x: zipped(x | {"a\\..\\..\\escaped": b"x"}), "leads out of its folder"),
        (lambda _: zipped({"handler.py": "", "notes.txt": ""}), "no MXNet model.*handler.py"),
        (lambda x: zipped({f"{n}/{k}": v for k, v in x.items() for n in "ab"}), "several models"),
        (lambda x: tarred(x)[:-300], "cannot be unpacked"),
        (lambda x: zipped(x | {"net-symbol.json": "{"}), r"net\.zip/net-symbol\.json"),
        (lambda _: zipped({"zeros": bytes(2**21)}), "more than the limit"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_bad_archive_is_refused(tmp_path, export, monkeypatch, packed, cause):
    monkeypatch.setattr(archives, "_ALWAYS_ALLOWED", 2**20)
    with pytest.raises(convertkit.BadInput, match=cause):
        resolved(tmp_path, "net.zip", packed(export))
    assert not list(tmp_path.parent.rglob("escaped"))


def test_nothing_is_written_through_a_link(tmp_path, export):
    (tmp_path / "outside").mkdir()
    content = tarred(export | {"door/file": b"x"}, links=[("door", str(tmp_path / "outside"))])
    resolved(tmp_path, "model.tar.gz", content)
    assert not list((tmp_path / "outside").iterdir())


def test_a_link_within_the_archive_is_followed(tmp_path, export):
    files = {"net-symbol.json": export["net-symbol.json"], "old/7": export["net-0000.params"]}
    source = resolved(tmp_path, "model.tar.gz", tarred(files, links=[("params.best", "old/7")]))
    assert "w0" in source.weights


def test_a_family_that_has_no_checkpoints_says_so(tmp_path, export):
    (tmp_path / "a.params").write_bytes(export["net-0000.params"])
    with pytest.raises(convertkit.BadInput, match="Give the model itself as SOURCE"):
        convertkit.convert("distilbert", weights=tmp_path / "a.params", output=tmp_path / "out")


def test_archives_nest_only_so_deep(tmp_path):
    content = zipped({"a.txt": ""})
    for _ in range(5):
        content = zipped({"inner.zip": content})
    with pytest.raises(convertkit.BadInput, match="archives within archives"):
        resolved(tmp_path, "net.zip", content)
