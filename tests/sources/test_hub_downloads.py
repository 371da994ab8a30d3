"""Downloads by the real client, from a stand-in for the Hub on the loopback address."""

import functools
import hashlib
import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
from huggingface_hub import constants

import convertkit
from convertkit import sources
from convertkit.sources.huggingface import Folder
from convertkit.sources.source import Request
from tests.sources.test_huggingface import distilbert

COMMITS = {"main": "a" * 40, "v1": "b" * 40}
MODELS = ("distilbert/distilbert-base-uncased", "owner/gated", "owner/pickled")
ROUTE = re.compile(r"(?:/api/models)?/([^/]+/[^/]+)/(revision|tree|resolve)/([^/?]+)/?([^?]*).*")


class Hub(BaseHTTPRequestHandler):
    def reply(self, status, content=b"", **headers):
        self.send_response(status)
        for name, value in {**headers, "Content_Length": len(content)}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def do_GET(self):
        if not (route := ROUTE.fullmatch(self.path)) or route[1] not in MODELS:
            return self.reply(404, X_Error_Code="RepoNotFound")
        model, action, revision, file = route.groups()
        if (commit := COMMITS.get(revision, revision)) not in COMMITS.values():
            return self.reply(404, X_Error_Code="RevisionNotFound")
        files = {x.name: x.read_bytes() for x in (self.server.folder / commit).iterdir()}
        if model == "owner/pickled":
            files["pytorch_model.bin"] = files.pop("model.safetensors")
        tags = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if action == "revision":
            about = {"id": model, "sha": commit, "siblings": [{"rfilename": x} for x in files]}
            return self.reply(200, json.dumps(about).encode())
        if action == "tree":
            tree = [
                {"type": "file", "path": x, "size": len(files[x]), "oid": tags[x]} for x in files
            ]
            return self.reply(200, json.dumps(tree).encode())
        if model == "owner/gated":  # its list of files is public, and their content is not
            return self.reply(401, X_Error_Code="GatedRepo")
        return self.reply(200, files[file], ETag=tags[file], X_Repo_Commit=commit)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def only(address, look_up=socket.getaddrinfo):
    """A look-up of addresses that fails for any other, before a connection is made."""

    def checked(host, port, *args, **options):
        assert (host, port) == address, f"the client tried to reach {host}:{port}"
        return look_up(host, port, *args, **options)

    return checked


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    for heads, commit in zip((2, 4), COMMITS.values(), strict=True):
        distilbert(tmp_path / commit, "DistilBertModel", {}, n_heads=heads)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, address = tmp_path, f"http://127.0.0.1:{server.server_port}"
        download = functools.partial(
            huggingface_hub.snapshot_download,
            endpoint=address,
            cache_dir=tmp_path / "cache",
            token=False,
        )
        monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(socket, "getaddrinfo", only(server.server_address))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield
        server.shutdown()


def test_a_catalog_model_takes_a_revision_and_records_its_commit(tmp_path):
    source = sources.resolve(Request("distilbert", tmp_path, revision="v1"))
    assert (source.provenance.revision, source.settings["num_heads"]) == (COMMITS["v1"], 4)
    assert source.provenance.weights == MODELS[0]


def test_every_download_knows_its_commit():
    folder = Folder.of(MODELS[0], "--weights")
    assert (folder.commit, folder.config["n_heads"]) == (COMMITS["main"], 2)


@pytest.mark.parametrize(
    ("model", "revision", "cause"),
    [
        ("owner/gated", None, "is a gated model"),
        ("owner/missing", None, "neither a path nor a model"),
        (MODELS[0], "v2", "no branch, tag or commit 'v2'"),
        ("owner/pickled", None, r"(?s)no model\.safetensors.*give --weights that folder"),
    ],
)
def test_a_failed_download_names_its_cause(model, revision, cause):
    with pytest.raises(convertkit.ConvertkitError, match=cause):
        Folder.of(model, "--weights", revision)


def test_a_local_folder_has_no_revision(tmp_path):
    with pytest.raises(convertkit.BadInput, match="--revision goes with a model that is download"):
        Folder.of(str(tmp_path / COMMITS["main"]), "--weights", "v1")
