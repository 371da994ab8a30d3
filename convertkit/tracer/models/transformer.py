"""The translation Transformer of GluonNLP 1.0, of which BART is a case."""

from __future__ import annotations

from typing import Any

from ..exports import Rejected
from . import parts
from .bart import Bart


def _vocabulary(setting: str, stated: Any, saved: int | None) -> int:
    """The size of a vocabulary. GluonNLP's settings have -1 where the script fills it in."""
    if stated in (None, -1) and saved:
        return saved
    if not isinstance(stated, int) or stated < 1:
        raise Rejected(f"set {setting} to the size of the vocabulary in --model-config")
    if saved not in (None, stated):
        raise Rejected(f"{setting}={stated} is set, and the weights have {saved}")
    return stated


def _complete(config: Any) -> None:
    """Fills in the settings that follow from which weights were saved."""
    if config.shared_embed is None:
        config.shared_embed = config.src_embed_rows is None
    if config.tie_weights is None:
        config.tie_weights = config.tgt_embed_rows is None
    if config.pos_embed_type is None and (config.has_sinusoids or config.max_src_length > 0):
        config.pos_embed_type = "sinusoidal" if config.has_sinusoids else "learned"
    if config.pos_embed_type == "learned" and min(config.max_src_length, config.max_tgt_length) < 1:
        raise Rejected("pos_embed_type=learned needs max_src_length and max_tgt_length")
    for stack in (config.ENCODER, config.DECODER):
        parts.head_size(stack.units, stack.num_heads)
        if stack.num_layers is None and not stack.recurrent:
            stack.num_layers = stack.saved_layers
        if not isinstance(stack.num_layers, int) or stack.num_layers < 1:
            raise Rejected("set num_layers of ENCODER and DECODER in --model-config")
    config.vocab_size = _vocabulary("tgt_vocab_size", config.tgt_vocab_size, config.output_rows)
    rows = config.vocab_size if config.shared_embed else config.src_embed_rows
    config.src_vocab_size = _vocabulary("src_vocab_size", config.src_vocab_size, rows)
    config.data_norm = config.pooler = False


class Transformer(Bart):
    other_heads = ()

    def __init__(self, config: Any, head: str) -> None:
        _complete(config)
        super().__init__(config, head)

    def vocabulary_of(self, side: str) -> int:
        return self.config.src_vocab_size if side == "src" else self.vocabulary

    def _places(self, count: int, units: int) -> Any:
        kind = self.config.pos_embed_type
        return parts.Positions(count, units, learned=kind == "learned") if kind else None

    def bounds(self) -> dict[str, int]:
        return super().bounds() if self.config.pos_embed_type == "learned" else {}
