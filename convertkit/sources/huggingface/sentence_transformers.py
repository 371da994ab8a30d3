"""The files of sentence-transformers: where it cuts a text, and what it does to the states."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import pydantic

from convertkit.errors import BadInput
from convertkit.graph.params import Arrays
from convertkit.runtime.format.schema import TextSettings
from convertkit.sources.hub import read_json
from convertkit.sources.hub_keys import Keys
from convertkit.sources.huggingface.weights import read_weights
from convertkit.sources.ledger import Ledger

MODULES, WHOLE_CONFIG = "modules.json", "config_sentence_transformers.json"
READING_CONFIG = "sentence_*_config.json"  # early releases name it after the family

# Several modes are joined in this order.
_MODES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS = {
    "Identity": None,
    "Tanh": "tanh",
    "ReLU": "relu",
    "GELU": "gelu",
    "Sigmoid": "sigmoid",
}
# A module after the pooling must read the embedding, and replace it.
_ON_EMBEDDING = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")
# The Transformer module's task for each head, the output that it takes, and its name for that.
_TASKS = {
    "embed": ("feature-extraction", "last_hidden_state", "token_embeddings"),
    "classify": ("sequence-classification", "logits", "scores"),
}
_Limit = Annotated[int | float, pydantic.Field(ge=1)]  # 1e30 stands for none
_KEYWORDS = "model_args model_kwargs tokenizer_args processor_kwargs config_args config_kwargs"


@dataclass
class Pooling:
    modes: list[str] = field(default_factory=list)
    steps: list[dict[str, Any]] = field(default_factory=list)  # after pooling: dense or normalize
    arrays: Arrays = field(default_factory=dict)


def _modes(path: Path, ledger: Ledger) -> list[str]:
    config = Keys(path, read_json(path), ledger)
    flagged = [mode for key, mode in _MODES.items() if config.get(key, False, bool)]
    named = config.get("pooling_mode", None, str | list[str] | None) or flagged or "mean"
    modes = [named] if isinstance(named, str) else named
    if not set(modes) <= set(_MODES.values()):
        raise config.refusal("pooling_mode", named, _MODES.values())
    config.record("pooling_mode", modes)
    # A prompt is refused, so there is none to include.
    config.refuse_others({}, ["(word_)?embedding_dimension", "include_prompt"])
    return modes


def _add_dense(pooling: Pooling, folder: Path, ledger: Ledger) -> None:
    config = Keys(folder / "config.json", read_json(folder / "config.json"), ledger)
    saved, arrays = config.get("activation_function", "Tanh", str), read_weights(folder)
    if (activation := saved.rpartition(".")[2]) not in _ACTIVATIONS:
        raise config.refusal("activation_function", saved, _ACTIVATIONS)
    config.refuse_others(_ON_EMBEDDING | {"use_residual": False}, ["(in|out)_features", "bias"])
    if not {"linear.weight"} <= arrays.keys() <= {"linear.weight", "linear.bias"}:
        raise BadInput(f"{folder}: a dense layer must have a weight, and at most a bias besides")
    prefix = f"after_pooling.{len(pooling.steps)}"
    pooling.arrays |= {name.replace("linear", prefix): x for name, x in arrays.items()}
    shape, biased = list(arrays["linear.weight"].shape), "linear.bias" in arrays
    pooling.steps.append({"shape": shape, "bias": biased, "activation": _ACTIVATIONS[activation]})


def _modules(folder: Path) -> list[tuple[str, Path]]:
    """The kind and the folder of each module. One of another package keeps its whole name."""
    modules = []
    for module in read_json(folder / MODULES, list):
        described = module if isinstance(module, dict) else {}
        kind = str(described.get("type"))
        if kind.startswith("sentence_transformers."):
            kind = kind.rpartition(".")[2]
        modules.append((kind, folder / str(described.get("path", ""))))
    return modules


def _misplaced(folder: Path, kind: str, number: int) -> BadInput:
    return BadInput(f"{folder / MODULES}: the module {kind} in place {number} is not implemented")


def read_pooling(folder: Path, ledger: Ledger) -> Pooling:
    pooling = Pooling()
    for number, (kind, path) in enumerate(_modules(folder)):
        if (number, kind) == (1, "Pooling"):
            pooling.modes = _modes(path / "config.json", ledger)
        elif number > 1 and kind == "Dense":
            _add_dense(pooling, path, ledger)
        elif number > 1 and kind == "Normalize":
            Keys.of(path / "config.json", ledger).refuse_others(_ON_EMBEDDING, [])
            pooling.steps.append({"shape": None})
        elif (number, kind, path) != (0, "Transformer", folder):
            raise _misplaced(folder, kind, number)
    if not pooling.modes:
        raise BadInput(f"{folder / MODULES} has no Pooling module, so it gives no embedding")
    return pooling


def check_cross_encoder(folder: Path) -> None:
    """Refuses a classifier that has modules after its logits."""
    for number, (kind, path) in enumerate(_modules(folder) if (folder / MODULES).is_file() else ()):
        if (number, kind, path) != (0, "Transformer", folder):
            raise _misplaced(folder, kind, number)


def _check_whole(whole: Keys, head: str) -> None:
    prompts = whole.get("prompts", None, dict[str, str | None] | None) or {}
    if not prompts.get(whole.values.get("default_prompt_name") or ""):
        whole.pass_over("default_prompt_name")  # other prompts apply only if a caller names them
    fixed = {"model_type": "SentenceTransformer" if head == "embed" else "CrossEncoder"}
    whole.refuse_others(fixed, ["__version__", "similarity_fn_name", "keep_in_fp32_modules"])


def _max_len(reading: Keys, positions: int) -> int:
    """Where sentence-transformers cuts a text: at its own limit, or else at the tokenizer's."""
    tokenizer = Keys.of(reading.path.with_name("tokenizer_config.json"), reading.ledger)
    limits = (reading, "max_seq_length"), (tokenizer, "model_max_length"), (tokenizer, "max_len")
    for keys, key in limits:
        if limit := keys.setting(key, None, _Limit | None):
            return int(min(limit, positions))
    return positions


def read_text_settings(folder: Path, whole: Keys, head: str, positions: int) -> TextSettings:
    """Where texts are cut, and whether they are lower-cased before the tokenizer reads them."""
    _check_whole(whole, head)
    ledger = whole.ledger
    reading = Keys.of(min(folder.glob(READING_CONFIG), default=folder / READING_CONFIG), ledger)
    text: TextSettings = {"max_len": _max_len(reading, positions)}
    if reading.get("do_lower_case", False, bool):
        text["lower"] = reading.setting("do_lower_case")
    task, output, name = _TASKS[head]
    fixed: dict[str, Any] = {
        "transformer_task": task,
        "modality_config": {"text": {"method": "forward", "method_output_name": output}},
        "module_output_name": name,
        **{key: {} for key in (*_KEYWORDS.split(), "processing_kwargs")},
    }
    reading.refuse_others(fixed, ["unpad_inputs"])
    return text
