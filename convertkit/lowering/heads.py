"""Whether a model's outputs are what its head and its labels need."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from convertkit.errors import BadInput
from convertkit.ir.tensor import Tensor
from convertkit.runtime.format.schema import Description, Head
from convertkit.runtime.inputs import describe
from convertkit.sources.exported import Export

# The ranks that an output may have, and how to say so.
_NEEDS: dict[Head, tuple[tuple[int, ...], str]] = {
    "classify": ((2,), "scores of (batch, classes)"),
    "tag": ((3,), "scores of (batch, length, tags)"),
    "lm": ((3,), "scores of (batch, length, vocabulary)"),
    "embed": ((2, 3), "a vector for each text or each token"),
    "qa": ((3,), "scores of (batch, length, 2), or two outputs of (batch, length)"),
}


def _is_classifier(inputs: Sequence[Tensor], outputs: Sequence[Tensor], classes: int) -> bool:
    """Whether the scores that `predict` would read are plainly (batch, classes)."""
    scores = [x for x in outputs if x.ndim == 2]
    batches = [size for x in inputs for size in x.shape[:1]]
    batches += [size for x in inputs for size in x.shape if str(size) == "batch"]
    fitting = [x for x in scores if x.shape[0] in batches and x.shape[1] == classes]
    return len(fitting) == 1 and fitting[0] is scores[0]


def settle_labels(export: Export, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Export:
    """Infers the classify head from labels, and drops those of a file that fit no output.

    `check_head` refuses the user's own labels if they do not fit.
    """
    count, file = len(export.text.labels), export.labels_file
    if export.head is None and _is_classifier(inputs, outputs, count):
        note = f"The head is classify, since there are {count} labels and scores."
        export = replace(export, head="classify").with_notes(note)
    if not file:
        return export
    rank = {"classify": 2, "tag": 3}.get(export.head or "")
    if [x.shape[-1] for x in outputs if x.ndim == rank][:1] == [count]:
        return export.with_notes(f"The labels are from {file.name}.")
    shapes = ", ".join(f"({', '.join(map(str, x.shape))})" for x in outputs)
    return export.with_labels(()).with_notes(
        f"{file.name} is not used: it has {count} names, and the model gives {shapes}. "
        "Labels go with --head classify or tag, and need a score each."
    )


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
