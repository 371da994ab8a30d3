"""Generation's options, shared batches and streams."""

import json

import pytest

import convertkit
from convertkit.serving import App
from tests.conftest import convert_tiny
from tests.runtime.test_generation import add_tokenizer
from tests.serving.servers import PATH, Held, Threaded

pytestmark = pytest.mark.slow

PROMPTS = ["w5 w17 w9", "w7", "w50 w4 w4 w21 w8"]


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    made = convert_tiny(tmp_path_factory.mktemp("gpt2"), "gpt2", head="generate", verify=False)
    return convertkit.load(add_tokenizer(made.bundle))


@pytest.mark.parametrize(
    "options", [{"do_sample": True, "seed": 3, "num_return_sequences": 2}, {"num_beams": 3}]
)
def test_equal_options_share_a_batch_that_changes_no_text(writer, options):
    options = options | {"max_new_tokens": 6}
    asked = [{"text": text, "parameters": options} for text in PROMPTS]
    asked.append({"text": "w7", "parameters": options | {"max_new_tokens": 2}})
    with Held(writer) as server:
        replies = server.finished(server.queued("w9", *asked))[1:]
        assert (server.metric("batch_size_count"), server.metric("batch_size_sum")) == (3, 5)
    assert [x.json() for x in replies] == [
        writer.predict(x["text"], **x["parameters"]) for x in asked
    ]


def test_a_prompt_with_no_room_fails_alone_in_a_shared_batch(writer):
    options = {"max_new_tokens": 20}
    texts = [PROMPTS[0], "w5 " * 40, PROMPTS[1]]
    with Held(writer) as server:
        asked = [{"text": text, "parameters": options} for text in texts]
        _, good, bad, other = server.finished(server.queued("w9", *asked))
        assert server.metric("batch_size_count") == 2
        assert server.post(PATH, asked).json()["message"].startswith("text 2: the result could")
    assert bad.status == 400 and "48 positions" in bad.json()["message"]
    assert [good.json(), other.json()] == writer.predict(texts[::2], **options)


@pytest.fixture(scope="module")
def generating(writer):
    with Threaded(App({"m": writer.folder}, threads=1)) as server:
        yield server


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"parameters": {"num_beam": 2}}, "Did you mean 'num_beams'"),
        ({"parameters": {"batch_size": None}}, "unknown generation option"),
        ({"parameters": {"lp_k": 1}}, "unknown generation option"),
        ({"parameters": {"typical_p": 0.5, "do_sample": True}}, "not implemented"),
        ({"parameters": {"num_beams": 17}}, "limit of 16"),
        ({"parameters": {"num_beams": "2"}}, "whole number"),
        ({"parameters": {"num_beams": -2}}, "whole number"),
        ({"parameters": {"max_new_tokens": 10**9}}, "limit of 1,024"),
        ({"parameters": {"temperature": 10**400}}, "limit"),
        ({"parameters": {"stop_strings": ["w"] * 17}}, "at most 16"),
        ({"parameters": {"stop_strings": "w" * 999}}, "at most 256"),
        ({"parameters": {"seed": {"a": 1}}}, "plain value"),
        ({"parameters": [1]}, "must be an object"),
        ({"max_new_tokens": 3}, "belongs inside 'parameters'"),
        ({"pair": "w7"}, "takes no pair"),
        ({"parameters": {"max_new_tokens": 900}, "stream": True}, "48 positions"),
    ],
)
def test_bad_options(generating, more, cause):
    reply = generating.post(PATH, {"text": "w5", **more})
    assert reply.status == 400 and cause in reply.json()["message"]


def test_a_stream_gives_the_pieces_and_then_the_answer(generating, writer):
    options = {"min_new_tokens": 5, "max_new_tokens": 5}
    asked = {"text": PROMPTS[0], "parameters": options}
    by_flag = generating.post(PATH, asked | {"stream": True})
    assert by_flag.headers["content-type"] == "text/event-stream"
    assert by_flag.content == generating.post(PATH, asked, accept="text/event-stream").content
    *pieces, done, _ = by_flag.content.decode().split("\n\n")
    want = writer.predict(PROMPTS[0], **options)
    texts = [json.loads(piece.removeprefix("data: "))["text"] for piece in pieces]
    assert len(texts) > 1 and "".join(texts) == want["text"]
    assert done == f"event: done\ndata: {json.dumps({'answer': want})}"


def test_a_stream_stops_when_its_client_leaves(writer):
    options = {"min_new_tokens": 30, "max_new_tokens": 30, "no_repeat_ngram_size": 1}
    with Held(writer) as server:
        (connection,) = server.queued({"text": "w5", "parameters": options, "stream": True})
        server.gate.let_one()
        with connection.getresponse() as response:
            assert response.readline().startswith(b"data: ")
        connection.close()
        server.wait_for_length(0)
        server.gate.open()
        assert server.post(PATH, {"text": "w5", "parameters": {"max_new_tokens": 1}}).status == 200
        assert server.gate.calls < 10
