"""How the server starts, guards itself and stops."""

import re
import socket
import sys

import pytest

from convertkit.cli import serving
from convertkit.errors import BadInput
from convertkit.serving import App, exchange
from tests.conftest import ROOT, python
from tests.serving.servers import Process, Threaded, nearly, read, until

# Runs the command as the serving image does, where none of these is installed.
WITHOUT_THE_COMPILER = """
import sys
sys.modules.update(dict.fromkeys("tvm mxnet yaml ml_dtypes huggingface_hub".split()))
from convertkit.cli import main
main()
"""


def test_sigterm_answers_a_full_queue_with_no_compiler_and_no_text_in_the_log(models):
    model, text = models["classify"], "the secret baker"
    flags = f"m={model.folder}", "--max-queue", 4
    with Process(*flags, start=("-c", WITHOUT_THE_COMPILER)) as server:
        assert server.post(f"/invocations?text={text.split()[1]}", [text, ""]).status == 400
        assert server.post("/invocations", text, "multipart/form-data; boundary=x").status == 400
        # The server asks for a body only once it has accepted the request's headers.
        slow = server.start(
            "/invocations", b"", "text/plain", content_length="16", expect="100-continue"
        )
        assert slow.sock.recv(100).startswith(b"HTTP/1.1 100")
        connections = [server.start("/invocations", [text] * 2000) for _ in range(4)]
        until(
            lambda: (
                server.metric("queue_length") + server.metric("requests_total", status="200") == 4
            )
        )
        server.process.terminate()
        want = nearly(model.predict(text))
        for connection in connections:
            answers = read(connection).json()
            assert len(answers) == 2000 and answers[0] == answers[-1] == want
        slow.send(text.encode())
        assert read(slow).json() == want
        assert server.process.wait(60) == 0
    assert server.log == f"Serving m at {server.url}\n"


def test_a_port_in_use_is_named_before_any_bundle_is_read():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        done = python("-m", "convertkit", "serve", "none", env={"SAGEMAKER_BIND_TO_PORT": port})
    assert done.returncode == 3 and f"port {port}: Address already in use" in done.stderr


def test_the_missing_extra_is_named(cli, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("convertkit.serving")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    code, _, message = cli("serve", "none")
    assert code == 3 and "pip install 'convertkit[serve]'" in message


def test_bundles_are_named_by_their_folders_or_by_the_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lr=3").mkdir()
    named = serving.named_bundles(["a/b/", "c=a/b", "lr=3", "."])
    assert list(named) == ["b", "c", "lr=3", tmp_path.name]
    with pytest.raises(BadInput, match="two bundles are named 'b'"):
        serving.named_bundles(["a/b", "c/b"])
    monkeypatch.setattr(serving, "SAGEMAKER_MODEL", tmp_path)
    with pytest.raises(BadInput, match="name a bundle"):
        serving.named_bundles([])
    for folder in (tmp_path / "lr=3", tmp_path):
        (folder / "manifest.json").touch()
        assert serving.named_bundles([]) == {folder.name: folder}


def test_the_token_guards_all_but_the_health_check(models, monkeypatch):
    bundles = {"m": models["classify"].folder}
    monkeypatch.setenv("CONVERTKIT_API_TOKEN", "sesame")
    with Threaded(App(bundles)) as server:
        assert (server.get("/ping").status, server.get("/metrics").status) == (200, 401)
        for given in ("", "sesame", "Basic sesame", "Bearer sesam", "Bearer sésame"):
            reply = server.post("/invocations", "old", authorization=given)
            assert (reply.status, reply.headers["www-authenticate"]) == (401, "Bearer")
        assert server.post("/invocations", "old", authorization="bearer sesame").status == 200
    monkeypatch.setenv("CONVERTKIT_API_TOKEN", "")
    with pytest.raises(BadInput, match="is empty"):
        App(bundles)


def test_a_stalled_body_is_given_up(models, monkeypatch):
    monkeypatch.setattr(exchange, "_LONGEST_SILENCE", 0.01)
    with Threaded(App({"m": models["classify"].folder})) as server:
        assert server.post("/invocations", "old", "text/plain", content_length="9").status == 408


def test_a_caller_cannot_add_a_label(server):
    before = server.metric("errors_total", model="", status="404")
    for path in ("/predictions/made-up", "/made-up", "/invocations?model_name=made-up"):
        server.post(path, "old")
    server.post("/v1/embeddings", {"model": "made-up", "input": "old"})
    assert server.metric("errors_total", model="", status="404") == before + 4
    assert b"made-up" not in server.get("/metrics").content


def test_an_old_handlers_own_keys(models):
    model = models["classify"]
    app = App({"m": model.folder}, text_column="review_title", pair_column="review", truncate=True)
    with Threaded(app) as server:
        reply = server.post("/invocations", [{"review_title": "old " * 30, "review": "a baker"}])
    assert reply.json() == nearly([model.predict("old " * 30, "a baker", truncate=True)])


def test_the_manuals_example_reshapes_an_answer(models, tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.S)
    assert len(code.splitlines()) <= 10
    (tmp_path / "sentiment").symlink_to(models["classify"].folder)
    monkeypatch.chdir(tmp_path)
    exec(code, service := {})
    want = models["classify"].predict("old")
    with Threaded(service["app"]) as server:
        reply = server.post("/predictions/sentiment", "old").json()
        assert reply == nearly({"class": want["label"], "probability": want["score"]})
        assert server.post("/predictions/sentiment", "").json()["code"] == 400
