"""Whether a model's outputs are what its head and its labels need."""

from __future__ import annotations

from convertkit.errors import BadInput
from convertkit.runtime.inputs import describe
from convertkit.runtime.schema import Description, Head

# The ranks that an output may have, and how to say so.
_NEEDS: dict[Head, tuple[tuple[int, ...], str]] = {
    "classify": ((2,), "scores of (batch, classes)"),
    "tag": ((3,), "scores of (batch, length, tags)"),
    "lm": ((3,), "scores of (batch, length, vocabulary)"),
    "embed": ((2, 3), "a vector for each text or each token"),
    "qa": ((3,), "scores of (batch, length, 2), or two outputs of (batch, length)"),
}


def check_head(manifest: Description, labels_given: bool) -> None:
    source, outputs = manifest["source"], manifest["outputs"]
    head, labels = source.get("head"), source["labels"]
    if labels_given and head not in ("classify", "tag"):
        has = f"and this model's is {head}" if head else "so it needs one of them as --head"
        raise BadInput(f"--labels is for the heads classify and tag, {has}")
    if head not in _NEEDS or ("architecture" in source and not labels_given):
        return
    ranks, needs = _NEEDS[head]
    shapes = [spec["shape"] for spec in outputs]
    fitting = [x for x in shapes if len(x) in ranks and isinstance(x[-1], int)]
    if head == "qa":
        fitting = [x for x in fitting[:1] if x[-1] == 2] or [x for x in shapes if len(x) == 2][1:]
    if not fitting:
        has = ", ".join(map(describe, outputs))
        raise BadInput(f"--head {head} needs {needs}, and the model gives {has}")
    if labels_given and len(labels) != fitting[0][-1]:
        raise BadInput(
            f"--labels has {len(labels)} names, and the model has {fitting[0][-1]} scores"
        )
