"""What shares a batch, and what a bad or absent client does to the others.

A gate holds the model's first call, so that the next requests wait together.
"""

import logging

from convertkit.serving import App, Limits
from convertkit.serving.batching import Budget, choose
from tests.runtime.test_predict import TEXTS
from tests.serving.servers import PATH, Held, Threaded, nearly, read


def test_a_text_takes_along_those_of_like_length_within_the_budget():
    budget = Budget(tokens=100, texts=4, call_cost=8)
    assert choose([10, 40, 11, 9, 3], budget) == [0, 2, 3]
    assert choose([10] * 9, budget) == [0, 1, 2, 3]
    assert choose([40] * 9, budget) == [0, 1]
    assert choose([500, 10], budget) == [0]
    assert choose([10, 70, 3, 40], Budget(100, 4, 8, pays_for_padding=False)) == [0, 1, 2]


def test_waiting_texts_share_a_batch_and_each_gets_its_own_answer(models):
    texts = ["old bridge", "a baker", "who was", "built in"]
    with Held(models["classify"]) as server:
        replies = server.finished(server.queued(*texts))
        assert [x.json() for x in replies] == nearly(models["classify"].predict(texts))
        assert (server.metric("batch_size_count"), server.metric("batch_size_sum")) == (2, 4)
        assert server.metric("queue_seconds_count") == server.metric("request_seconds_count") == 4


def test_a_long_list_does_not_hold_up_the_next_request(models):
    with Held(models["classify"]) as server:
        many, one = server.queued(["old"] * 500, TEXTS[2])
        server.gate.let_one()
        server.gate.let_one()
        server.gate.let_one()
        assert read(one).status == 200
        assert len(server.finished([many])[0].json()) == 500


def test_a_client_that_has_left_is_dropped_and_a_full_queue_answers_at_once(models):
    with Held(models["classify"], limits=Limits(max_queue=3)) as server:
        first, leaves, stays = server.queued("old", "bridge", "baker")
        full = server.post(PATH, "who")
        assert (full.status, full.json()["type"]) == (503, "ServiceUnavailableException")
        assert server.get("/ping").status == 200
        leaves.close()
        server.wait_for_length(2)
        assert [x.status for x in server.finished([first, stays])] == [200, 200]
        assert server.metric("batch_size_sum") == 2
        assert [server.metric("errors_total", status=x) for x in ("499", "503")] == [1, 1]


def test_a_fault_of_ours_fails_one_request_and_logs_no_text(models, caplog):
    with Held(models["classify"]) as server, caplog.at_level(logging.DEBUG):
        model = server.app.endpoints["m"].model
        predict, secret = model.predict, "baker"

        def faulty(queries):
            if any(query.text == secret for query in queries):
                raise KeyError(secret)
            return predict(queries)

        model.predict = faulty
        replies = server.finished(server.queued("old", "bridge", secret, "who"))
    assert [x.status for x in replies] == [200, 200, 500, 200]
    assert "KeyError" in caplog.text and secret not in caplog.text + replies[2].content.decode()


def test_a_score_that_is_not_a_number_is_null(models):
    with Threaded(App({"m": models["embed"].folder})) as server:
        library = server.app.endpoints["m"].model.library
        library.array = lambda tensor, real=library.array: real(tensor) * float("nan")
        assert server.post(PATH, "old").json() == {"embedding": [None] * 8}
