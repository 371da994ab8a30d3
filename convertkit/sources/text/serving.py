"""What the files that an export was served with say about its texts and its labels."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

import pydantic

from convertkit.errors import BadInput
from convertkit.runtime.format.schema import TextSettings
from convertkit.sources.exported import Export
from convertkit.sources.ledger import Ground, Question
from convertkit.sources.text.vocabulary import read_text

_SHORTEST = 4  # a smaller length only holds the place of the real one
_Width = Annotated[int, pydantic.Field(ge=0, strict=True)]


def with_synset(export: Export) -> Export:
    """The export with the labels of `synset.txt`, where line n names score n."""
    if not (file := export.folder / "synset.txt").is_file():
        return export
    try:
        labels = [line.strip() for line in read_text(file).rstrip().split("\n")]
    except BadInput as error:
        return export.with_notes(f"{file.name} is not used: {error}.")
    if "" in labels or len(set(labels)) < len(labels):
        return export.with_notes(f"{file.name} is not used: it has an empty line, or a name twice.")
    return replace(export, labels_file=file).with_labels(labels)


def served_length(export: Export) -> TextSettings:
    """Enters the served length in the ledger as `max_len`, and gives the settings for padding.

    That length is where texts were cut. It does not say whether they were padded.
    """
    lengths = export.served.text_lengths if export.served else set()
    if not (export.served and export.text.tokenizer and len(lengths) == 1):
        return {}
    if (length := min(lengths)) < _SHORTEST:
        return {}
    name = export.served.file.name
    export.ledger.witness("max_len", length, Ground("file", name))
    if any(role.kind == "length" for role in export.main.roles.values()):
        return {}
    meaning = (
        f"The length to which every text was padded, or 0 if none was. {name} has {length} "
        "tokens, and the model takes no valid length, so it reads the padding."
    )
    width = export.ledger.decide("pad_to", Question([length, 0], meaning), _Width)
    return {"pad_to": width, "longest": width} if width else {}
