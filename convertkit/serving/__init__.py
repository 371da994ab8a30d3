"""Serves bundles over HTTP, at the routes of Multi Model Server, SageMaker and OpenAI.

    server.py      the socket, and uvicorn
    app.py         the routes, with exchange.py for one request on the wire
    bodies.py      a request's bytes as a JSON document, with forms.py and tables.py
    questions.py   that document as texts and options
    endpoint.py    a loaded model, which turns them into work for its queue, with arrays.py
    queueing.py    the queue, and batching.py for what runs together
    replies.py     answers in the format that the caller accepts

It imports nothing of convertkit but the runtime, so it runs where no compiler is installed.
"""

from convertkit.serving.app import App
from convertkit.serving.limits import Limits

__all__ = ["App", "Limits"]
