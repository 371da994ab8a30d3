"""A card's `scripts` section: what each training script of GluonNLP leaves beside its weights."""

from __future__ import annotations

import pydantic

from convertkit.sources.model_settings import Settings


class FromFlag(pydantic.BaseModel, extra="forbid"):
    """A setting that a script takes from a flag of another name."""

    flag: str
    matches: str | None = None  # the setting is whether the flag's value matches this expression


class StockHead(pydantic.BaseModel, extra="forbid"):
    """The script's own classifier."""

    body: str  # the prefix of the body's names
    layers: str  # a glob of the names of its dense layers' weights
    count: int = 1  # of those layers; all but the last are square
    activation: str | None = None  # between them


class Script(pydantic.BaseModel, extra="forbid"):
    """A training script. Expressions are regular, and match a whole file name."""

    head: str | None = None  # that its checkpoints have
    # The names that it gives them. The group `task` is a key of the card's `tasks`, and any other
    # group is the value of the flag with that name.
    checkpoint: str
    log: str | None = None  # a glob of its log's name
    metadata: str | None = None  # what replaces `checkpoint` in the name of its pickled flags
    # It logs each checkpoint that it saves, and one that it has not logged is not that run's.
    logs_every_save: bool = False
    task_flag: str = "task_name"
    model_flag: str | None = None  # names a model of the zoo
    size_flags: dict[str, str] = {}  # flags that the weights show too, with the size that does
    inference_flag: str | None = None  # a run with this flag trains nothing
    weights_flag: str = "model_parameters"  # names the checkpoint that such a run reads
    from_flags: dict[str, FromFlag] = {}
    fixed: Settings = {}  # settings that it has no flag for
    classifier: StockHead | None = None
