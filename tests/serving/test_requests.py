"""What the command answers to each form of request, against the model's own `predict`."""

import base64
import csv
import io
import json
import subprocess

import numpy as np
import openai
import pytest

from convertkit.bundle.samples import sample_inputs
from tests.runtime.test_predict import TEXTS
from tests.serving.servers import JSON, nearly

CLASSIFY = "/predictions/classify"
ONE, TWO = "Zürich, the old bridge", 'a "baker"\nwho was old'
PAIR = {"text": ONE, "pair": "a baker"}
LINES, CSV, FORM = "application/jsonlines", "text/csv", "application/x-www-form-urlencoded"
QUOTED = f'"{ONE}"\r\n\r\n"a ""baker""\nwho was old"\r\n'
LONG = "old " * 30


@pytest.mark.parametrize("head", ["classify", "tag", "qa", "embed"])
def test_each_head_answers_as_predict_does(server, models, head):
    passage = "The old bridge was built in Zürich by a baker. " * 9
    asked = [{"text": "who?", "pair": passage}, {"text": "中", "pair": ONE}]
    asked = asked if head == "qa" else TEXTS
    want = nearly(models[head].predict(asked))
    assert server.post(f"/predictions/{head}", asked).json() == want
    assert server.post(f"/predictions/{head}", asked[0]).json() == want[0]


@pytest.mark.parametrize(
    ("kind", "body", "texts"),
    [
        ("text/plain", ONE, ONE),
        ("text/plain", '{"text": "old"}', '{"text": "old"}'),
        ("Text/Plain; charset=ISO-8859-1", ONE.encode("latin-1"), ONE),
        ("text/plain", ONE.encode("utf-16"), ONE),
        ("", f"\ufeff{ONE}\r\n", ONE),
        ("", '"old" was a baker', '"old" was a baker'),
        ("", "[MASK] bridge", "[MASK] bridge"),
        ("", json.dumps(ONE), ONE),
        ("application/octet-stream", json.dumps([ONE, PAIR]), [ONE, PAIR]),
        (FORM, "a baker & a bridge = old", "a baker & a bridge = old"),
        (FORM, "text=Z%C3%BCrich,+the+old+bridge&pair=a+baker", PAIR),
        (JSON, "\ufeff" + json.dumps({"Sentence1": ONE, "sentence2": "a baker", "x": 1}), PAIR),
        (JSON, "[]", []),
        (JSON, f'["{ONE}"]', [ONE]),
        (JSON, f"{json.dumps(PAIR)}\n{json.dumps(TWO)}\n", [PAIR, TWO]),
        (LINES, f"\ufeff{json.dumps(TWO)}\r\n\r\n{json.dumps(PAIR)}", [TWO, PAIR]),
        ("application/x-ndjson", '"old\u2028bridge"', ["old\u2028bridge"]),
        (CSV, QUOTED, [ONE, TWO]),
        (CSV, f"\ufeffText\r\n{QUOTED}", [ONE, TWO]),
        (f"{CSV}; header=absent", f'"{ONE}",a baker', [PAIR]),
        (f"{CSV}; header=absent", "text\nold", ["text", "old"]),
        (CSV, f"label;PAIR;Text\n1;a baker;{ONE}\n;;\n0;;old\n", [PAIR, "old"]),
        ("text/tab-separated-values", f"question\tsentence\n{ONE}\ta baker", [PAIR]),
    ],
)
def test_bodies_as_people_send_them(server, models, kind, body, texts):
    assert server.post(CLASSIFY, body, kind).json() == nearly(models["classify"].predict(texts))


@pytest.mark.parametrize(
    ("kind", "body", "status", "cause"),
    [
        ("text/plain", " \r\n", 400, "the body is empty"),
        ("text/plain", LONG, 400, "has 32 tokens, and the model takes 20"),
        ("text/plain", ONE.encode("latin-1"), 400, "not UTF-8 text at byte 1"),
        ("text/plain", ONE.encode("utf-16-le").replace(b"\xfc", b"u"), 400, "zero byte"),
        ("text/plain; charset=punycode", ONE, 415, "charset 'punycode'"),
        ("image/jpeg", b"\xff\xd8", 415, "'image/jpeg' is not supported"),
        (JSON, "old", 400, "not valid JSON"),
        (JSON, '{"text": NaN}', 400, "JSON has no NaN"),
        pytest.param(JSON, "[" * 10**5, 400, "nested too deeply", id="deep"),
        (JSON, '["old", ""]', 400, "text 2: the text is empty"),
        (JSON, '["old", null]', 400, "text 2: it is neither"),
        (JSON, '"old \\ud800"', 400, "not valid Unicode"),
        (JSON, '{"\\ud800": "old"}', 400, "no text under 'text', and its keys are: \ud800"),
        (JSON, '{"text": ["old"]}', 400, "one string"),
        (JSON, '{"text": "a", "question": "b"}', 400, "both 'text' and 'question'"),
        (JSON, '{"text": "a", "truncate": "no"}', 400, "true or false"),
        (JSON, '{"text": "a", "parameters": {"seed": 1}}', 400, "only for the generate head"),
        (JSON, '{"text": "a", "stream": true}', 400, "can be streamed"),
        pytest.param(JSON, json.dumps(["a"] * 2049), 413, "more than 2,048 texts", id="many"),
        pytest.param(CSV, "a\n" * 10**6, 413, "more than 2,048 texts", id="many rows"),
        (LINES, '"a"\n{"text"\n', 400, "record 2 is not valid JSON"),
        ("", '{"text": "old"', 400, "not valid JSON"),
        (FORM, "data=a baker & a bridge", 400, "the one field `data`"),
        (FORM, "review=old", 400, "this has: review"),
        (FORM, "data=%FC", 400, "not UTF-8"),
        ("multipart/form-data", "old", 400, "multipart"),
        ("multipart/form-data; boundary=x", "--x\r\n\r\nold", 400, "closing boundary"),
        (CSV, ONE, 400, "quote a text that holds a comma"),
        (CSV, "review,mood\nold,good", 400, "no header names `text`"),
        (CSV, "old\na,baker", 400, "line 2"),
        (CSV, f"text\n{ONE}", 400, "line 2: it has 2 cells"),
        (CSV, '"old', 400, "quotation marks"),
        (CSV, "text,text\na,b", 400, "both"),
        (CSV, "id,text\n1,old\n2,", 400, "text 2: the text is empty"),
        (CSV, "text\n", 400, "no rows"),
    ],
)
def test_a_bad_request_gets_its_cause(server, kind, body, status, cause):
    reply = server.post(CLASSIFY, body, kind)
    error = reply.json()
    assert (reply.status, error["code"], error["type"]) == (status, status, "BadRequestException")
    assert cause in error["message"]


def test_an_id_is_copied_and_a_long_text_is_cut_on_request(server, models):
    want = nearly({"id": 7} | models["classify"].predict(LONG, truncate=True))
    for more in ({"truncate": True}, {"parameters": {"truncate": True}}):
        assert server.post(CLASSIFY, {"text": LONG, "id": 7, **more}).json() == want


def test_a_question_with_its_passage_needs_no_header(server, models):
    reply = server.post("/predictions/qa", f'who?,"{ONE}"', CSV)
    assert reply.json() == nearly([models["qa"].predict("who?", ONE)])


@pytest.mark.parametrize(("words", "copies"), [(9000, 1), (900, 30)])
def test_the_windows_of_passages_are_limited(server, words, copies):
    reply = server.post(
        "/predictions/qa", [{"question": "who?", "context": "old " * words}] * copies
    )
    assert reply.status == 413 and "windows" in reply.json()["message"]


def test_a_body_past_the_limit_is_refused_before_its_end(server):
    declared = server.post(CLASSIFY, b"", "text/plain", content_length=str(2**40))
    chunked = server.post(CLASSIFY, iter([b"old " * 2**18] * 7), "text/plain")
    for reply in (declared, chunked):
        assert reply.status == 413 and "6 MB" in reply.json()["message"]
    assert server.post(CLASSIFY, iter([b"old ", b"bridge"]), "text/plain").status == 200


@pytest.mark.parametrize(
    ("path", "arguments"),
    [
        (CLASSIFY, ["-X", "POST", "-T", "one.txt"]),
        (CLASSIFY, ["-T", "one.txt"]),
        (CLASSIFY, ["-T", "-"]),
        (CLASSIFY, ["-F", "data=@one.txt"]),
        (CLASSIFY, ["-F", "data=@one.json"]),
        (CLASSIFY, ["-F", f"data={ONE}"]),
        (CLASSIFY, ["-F", f"data={json.dumps({'text': ONE})}"]),
        (CLASSIFY, ["-d", ONE]),
        (CLASSIFY, ["-d", "@one.json"]),
        (CLASSIFY, ["--data-urlencode", f"data={ONE}"]),
        (CLASSIFY, ["-H", f"Content-Type: {JSON}", "-d", json.dumps(ONE)]),
        ("/classify/predict", ["-F", "data=@one.txt"]),
        ("/models/classify/invoke", ["-T", "one.txt"]),
        ("/invocations", ["-T", "one.txt"]),
    ],
)
def test_curl_in_the_forms_of_multi_model_servers_manual(server, models, tmp_path, path, arguments):
    (tmp_path / "one.txt").write_text(ONE + "\n")
    (tmp_path / "one.json").write_text(json.dumps({"text": ONE}, indent=2))
    command = ["curl", "-sS", "--noproxy", "*", server.url + path, *arguments]
    done = subprocess.run(
        command, cwd=tmp_path, input=ONE.encode(), capture_output=True, check=True
    )
    assert json.loads(done.stdout) == nearly(models["classify"].predict(ONE))


def test_statuses_and_bodies_are_multi_model_servers(server):
    assert server.get("/ping").json() == {"status": "Healthy"}
    assert server.post("/predictions/other", ONE).json() == {
        "code": 404,
        "type": "ModelNotFoundException",
        "message": "Model not found: other",
    }
    assert server.post("/models?url=x", ONE).json()["type"] == "ResourceNotFoundException"
    assert server.get(CLASSIFY).json()["code"] == 405
    assert "words" in server.post("/invocations?model_name=tag", ONE).json()
    described = server.get("/", "OPTIONS").json()
    assert described == server.get("/openapi.json").json()
    for path, operations in described["paths"].items():
        method = "GET" if "get" in operations else "POST"
        assert server.get(path.format(name="tag"), method).status in (200, 400)


def test_a_batch_transform_gets_a_line_for_each_record(server, models):
    want = nearly(models["classify"].predict([ONE, TWO]))
    reply = server.post("/invocations", QUOTED, CSV, accept=f"*/*, {LINES}")
    assert reply.headers["content-type"] == LINES
    assert [json.loads(line) for line in reply.content.splitlines()] == want
    reply = server.post("/invocations", QUOTED, CSV, accept=f"{JSON};q=0.5, {CSV}")
    rows = csv.reader(io.StringIO(reply.content.decode()))
    assert [{"label": a, "score": float(b), "scores": json.loads(c)} for a, b, c in rows] == want
    assert server.post("/invocations", ONE, accept="application/x-npy").status == 406
    limits = server.get("/execution-parameters").json()
    assert limits["MaxConcurrentTransforms"] * limits["MaxPayloadInMB"] <= 100


def test_arrays_in_and_out(server, models):
    model = models["net"]
    inputs = sample_inputs(model.manifest, dict.fromkeys(model.manifest["dims"], 3))
    lists = {name: array.tolist() for name, array in inputs.items()}
    names = [x["name"] for x in model.manifest["outputs"]]
    want = dict(zip(names, (x.tolist() for x in model(**inputs)), strict=True))
    assert server.post("/predictions/net", {"inputs": lists}).json() == {"outputs": want}
    message = server.post("/predictions/net", ONE).json()["message"]
    assert '{"inputs"' in message and str(model.folder) not in message


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ("old", "must be an object"),
        ({"ids": [[2, 5]]}, "missing input: length"),
        ({"ids": [2, 5], "length": [2]}, "has the shape (2,)"),
        ({"ids": [[2, 5], [2]], "length": [2, 1]}, "not an array"),
        ({"ids": [[2, 5.5]], "length": [2]}, "must be int32"),
        ({"ids": [[2, "5"]], "length": [2]}, "lists of numbers"),
        ({"ids": [[2], 5], "length": [1, 1]}, "of one depth"),
        ({"ids": [[2, 10**30]], "length": [2]}, "must be int32"),
        ({"ids": [[2, 21]], "length": [2]}, "no number above 20"),
        ({"ids": [[2, -1]], "length": [2]}, "from 0 up"),
        ({"ids": [[2, 5]], "length": [-1]}, "from 0 up"),
        ({"ids": [[2]] * 2049, "length": [1] * 2049}, "more than 2,048 rows"),
    ],
)
def test_bad_arrays(server, inputs, cause):
    reply = server.post(CLASSIFY, {"inputs": inputs})
    assert reply.status in (400, 413) and cause in reply.json()["message"]


@pytest.fixture
def embed(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield lambda given, **more: client.embeddings.create(
            input=given, **{"model": "embed"} | more
        )


def test_the_openai_client_gets_embeddings(server, models, embed):
    model = models["embed"]
    want = nearly([x["embedding"] for x in model.predict(TEXTS)])
    ids = [model.text.encoded(text).ids for text in TEXTS]
    for reply in (embed(TEXTS), embed(TEXTS, encoding_format="float", dimensions=8), embed(ids)):
        assert [(x.index, x.embedding) for x in reply.data] == list(enumerate(want))
        assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(map(len, ids))
    assert embed(TEXTS[0]).data[0].embedding == embed(ids[0]).data[0].embedding
    (packed,) = server.post(
        "/v1/embeddings", {"input": "中 q", "encoding_format": "base64"}
    ).json()["data"]
    assert np.frombuffer(base64.b64decode(packed["embedding"]), "<f4").tolist() == want[3]


@pytest.mark.parametrize(
    ("given", "more", "cause"),
    [
        (["old", ""], {}, "text 2: the text is empty"),
        ([], {}, "not empty"),
        (LONG, {}, "32 tokens"),
        ([5, 6, 7], {}, "own tokenizer"),
        ([2, 99, 3], {}, "outside the vocabulary"),
        ([2, *[5] * 30, 3], {}, "32 tokens"),
        ([[2, 5.0, 3]], {}, "list of token ids"),
        ("old", {"dimensions": 4}, "dimensions must be 8"),
        ("old", {"encoding_format": "int8"}, "float or base64"),
        ("old", {"model": "tag"}, "--head embed"),
    ],
)
def test_the_openai_client_gets_its_own_errors(embed, given, more, cause):
    with pytest.raises(openai.BadRequestError) as raised:
        embed(given, **more)
    assert cause in raised.value.body["message"]


def test_an_unknown_embedding_model_is_not_guessed(embed):
    with pytest.raises(openai.NotFoundError, match="This server has: classify") as raised:
        embed("old", model="other")
    assert raised.value.code == "model_not_found"
