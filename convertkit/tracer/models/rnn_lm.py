"""The recurrent language models of GluonNLP 0.8 to 0.10: AWDRNN and StandardRNN."""

from __future__ import annotations

from typing import Any

from mxnet import np, npx
from mxnet.gluon import nn

from . import cells, parts
from .cells import Cell
from .loops import ModelWithLoops
from .parts import Array, Input, dense, stacked


class StandardRnn(ModelWithLoops):
    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        self.time_first = head != "generate"
        gates = config.gate_size and config.gate_size // config.hidden_size
        mode = cells.cell_mode("mode", config.mode, {name: name for name in cells.GATES}, gates)
        # An averaged checkpoint has a tied weight once, and the others have it under both names.
        self.tie = config.output_size is None if config.tie_weights is None else config.tie_weights
        sizes = [config.hidden_size] * (config.num_layers - 1) + [self._last_size()]
        self.embedding = stacked([nn.Embedding(config.vocab_size, config.embed_size)])
        self.encoder = stacked(
            Cell(mode, *pair) for pair in zip([config.embed_size, *sizes], sizes)
        )
        if self.tie:
            self.tied["decoder.0.weight"] = "embedding.0.weight"
        vocabulary = config.vocab_size
        self.decoder = stacked(
            [parts.bias_only(vocabulary) if self.tie else dense(sizes[-1], vocabulary)]
        )

    def _last_size(self) -> int:
        return self.config.hidden_size

    def _stacks(self) -> dict[str, list[Cell]]:
        """The layers that run as one operator, by the suffix of their states' names."""
        return {"": list(self.encoder)}

    def functions(self) -> list[str]:
        return ["main", "read", "step"] if self.head == "generate" else ["main"]

    def signature(self, function: str) -> tuple[list[Input], list[str]]:
        tokens = Input("inputs", self.sequence("seq"), role="ids", bound=self.config.vocab_size)
        carried = cells.state_inputs([size for cell in self.encoder for size in cell.state_sizes])
        if function == "read":
            return [tokens, Input("padding", ("batch",))], [x.name for x in carried]
        if function == "step":
            return [Input("tokens", ("batch", "beams")), *carried], ["logits"]
        if self.head == "generate":
            return [tokens], ["logits"]
        states = [
            Input(name + suffix, (len(stack), "batch", size), "float32")
            for suffix, stack in self._stacks().items()
            for name, size in zip(("hidden", "cell"), stack[0].state_sizes)
        ]
        return [tokens, *states], ["logits", *(f"new_{x.name}" for x in states)]

    def _logits(self, x: Array) -> Array:
        last = self.decoder[0]
        return parts.tied_logits(x, self.embedding[0] if self.tie else last, last.bias.data())

    def main(self, tokens: Array, *states: Array) -> Any:
        x = self.embedding(tokens if self.time_first else np.swapaxes(tokens, 0, 1))
        given, new = iter(states), []
        for stack in self._stacks().values():
            initial = [
                next(given)
                if states
                else np.stack([cells.zero_state(parts.positions(x), size)] * len(stack))
                for size in stack[0].state_sizes
            ]
            x, *last = cells.fused(stack, x, initial)
            new += last
        return [self._logits(x), *new] if states else self._logits(np.swapaxes(x, 0, 1))

    def read(self, tokens: Array, padding: Array) -> list[Array]:
        """The states after prompts that are padded on the left."""
        live = npx.reshape(parts.positions(tokens), (-1, 1, 1)) >= npx.reshape(padding, (1, -1, 1))
        x, states = self.embedding(np.swapaxes(tokens, 0, 1)), []
        for cell in self.encoder:
            x, last = cell.unrolled(x, live.astype("float32"), padding)
            states += last
        return states

    def step(self, tokens: Array, *states: Array) -> list[Array]:
        x = self.embedding(npx.reshape(tokens, (-5,)))
        new: list[Array] = []
        for cell, own in cells.with_states(list(self.encoder), states):
            after = cell.advance(x, own)
            x, new = after[0], new + after
        return [self._logits(x), *new]


class AwdRnn(StandardRnn):
    """Each layer has states of its own, since the last is as narrow as a tied embedding."""

    def _last_size(self) -> int:
        config = self.config
        if config.tie_weights is None:
            return config.output_size or config.embed_size
        return config.embed_size if config.tie_weights else config.hidden_size

    def _stacks(self) -> dict[str, list[Cell]]:
        return {str(number): [cell] for number, cell in enumerate(self.encoder)}
