"""Peers that take text. Each gives its answers with the keys of `predict`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import Request, Run
from benchmarks.engines.arrays import onnxruntime_session
from benchmarks.engines.inputs import call_by_call


def _loaded(setup: Any, kind: str) -> tuple[Any, Any]:
    import torch
    import transformers

    torch.set_grad_enabled(False)
    torch.set_num_threads(setup.threads)
    model = getattr(transformers, f"AutoModel{kind}").from_pretrained(setup.model).eval()
    return model, transformers.AutoTokenizer.from_pretrained(setup.model)


def _classify(setup: Any) -> Run:
    import transformers

    model, tokenizer = _loaded(setup, "ForSequenceClassification")
    pipeline = transformers.pipeline("text-classification", model=model, tokenizer=tokenizer)

    def run(request: Request) -> Any:
        if request.get("pairs"):  # a reranker's score is its logit
            pairs = [
                {"text": a, "text_pair": b}
                for a, b in zip(request["texts"], request["pairs"], strict=True)
            ]
            return [{"score": x["score"]} for x in pipeline(pairs, function_to_apply="none")]
        return pipeline(request["texts"], batch_size=request["batch_size"])

    return run


def _tag(setup: Any) -> Run:
    import transformers

    model, tokenizer = _loaded(setup, "ForTokenClassification")
    pipeline = transformers.pipeline(
        "ner", model=model, tokenizer=tokenizer, aggregation_strategy="first"
    )

    def entity(x: dict[str, Any]) -> dict[str, Any]:
        return {
            "label": x["entity_group"],
            "score": float(x["score"]),
            "start": x["start"],
            "end": x["end"],
        }

    return lambda request: [{"entities": list(map(entity, x))} for x in pipeline(request["texts"])]


def _answer(setup: Any) -> Run:
    """Transformers 5 has no pipeline for this, so the best span is taken from its logits."""
    model, tokenizer = _loaded(setup, "ForQuestionAnswering")

    def one(question: str, passage: str) -> dict[str, Any]:
        encoded = tokenizer(question, passage, return_offsets_mapping=True, return_tensors="pt")
        offsets = encoded.pop("offset_mapping")[0].tolist()
        found = model(**encoded)
        starts, ends = found.start_logits[0].tolist(), found.end_logits[0].tolist()
        inside = [n for n, part in enumerate(encoded.sequence_ids()) if part == 1]
        _, a, b = max(
            (starts[a] + ends[b], a, b) for a in inside for b in inside if 0 <= b - a < 30
        )
        return {"answer": passage[offsets[a][0] : offsets[b][1]], "start": offsets[a][0]}

    return lambda request: list(map(one, request["texts"], request["pairs"]))


def _embed(setup: Any) -> Run:
    model, tokenizer = _loaded(setup, "")

    def one(text: str) -> dict[str, Any]:
        mean = model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0)
        return {"embedding": (mean / mean.norm()).tolist()}

    return lambda request: list(map(one, request["texts"]))


def transformers_pipeline(setup: Any) -> Run:
    return {"classify": _classify, "tag": _tag, "qa": _answer, "embed": _embed}[setup.head](setup)


def onnxruntime_classifier(setup: Any) -> Run:
    """A classifier, which sorts each call's texts into batches by length, as `predict` does."""
    import torch

    model, tokenizer = _loaded(setup, "ForSequenceClassification")
    path, names = (
        Path(setup.work, f"{Path(setup.model).name}.onnx"),
        ["input_ids", "attention_mask"],
    )
    if not path.exists():
        example = tokenizer(["a few words", "one"], padding=True, return_tensors="pt")
        axes = {name: {0: "batch", 1: "seq"} for name in names}
        arguments = tuple(example[name] for name in names)
        torch.onnx.export(
            model,
            arguments,
            path,
            input_names=names,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
    session = onnxruntime_session(setup, path)

    def answer(texts: list[str], size: int) -> list[dict[str, str]]:
        rows = tokenizer(texts)["input_ids"]
        order, labels = sorted(range(len(rows)), key=lambda n: -len(rows[n])), {}
        for start in range(0, len(order), size):
            group = order[start : start + size]
            batch = tokenizer.pad({"input_ids": [rows[n] for n in group]}, return_tensors="np")
            (logits,) = session.run(None, {name: batch[name].astype(np.int64) for name in names})
            labels |= zip(group, logits.argmax(axis=1).tolist(), strict=True)
        return [{"label": model.config.id2label[labels[n]]} for n in range(len(rows))]

    return lambda x: call_by_call(x, lambda texts: answer(texts, x["batch_size"]))
