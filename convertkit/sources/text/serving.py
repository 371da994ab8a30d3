"""What the files that an export was served with say about its texts and its labels."""

from __future__ import annotations

from typing import Annotated

import pydantic

from convertkit.errors import BadInput
from convertkit.sources.exported import Export
from convertkit.sources.ledger import Ground, Question
from convertkit.sources.text.vocabulary import read_text

_SHORTEST = 4  # a smaller length only holds the place of the real one
_Width = Annotated[int, pydantic.Field(ge=0, strict=True)]


def read_synset(export: Export) -> None:
    """Takes the labels from `synset.txt`, where line n names score n."""
    if not (file := export.folder / "synset.txt").is_file():
        return
    try:
        labels = [line.strip() for line in read_text(file).rstrip().split("\n")]
    except BadInput as error:
        export.notes.append(f"{file.name} is not used: {error}.")
        return
    if "" in labels or len(set(labels)) < len(labels):
        export.notes.append(f"{file.name} is not used: it has an empty line, or a name twice.")
    else:
        export.text["labels"], export.labels_file = labels, file


def settle_served_length(export: Export) -> None:
    """The served length is where texts were cut. It does not say whether they were padded."""
    lengths = export.served.text_lengths if export.served else set()
    if not (export.served and export.tokenizer and len(lengths) == 1):
        return
    if (length := min(lengths)) < _SHORTEST:
        return
    name = export.served.file.name
    export.ledger.witness("max_len", length, Ground("file", name))
    if any(role.kind == "length" for role in export.main.roles.values()):
        return
    meaning = (
        f"The length to which every text was padded, or 0 if none was. {name} has {length} "
        "tokens, and the model takes no valid length, so it reads the padding."
    )
    if width := export.ledger.decide("pad_to", Question([length, 0], meaning), _Width):
        export.text |= {"pad_to": width, "longest": width}
