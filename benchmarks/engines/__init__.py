"""What runs inside a worker: convertkit, its peers, and the frameworks that give references.

An engine is a function that loads a model and gives a `Run`. It imports its own package when it is
called, since no environment has them all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Request = dict[str, Any]  # the input of one call, as JSON gives it
Run = Callable[[Request], Any]
