"""The layers in the subgraph of a fused operator.

MXNet never runs such a subgraph. It reads the layers' settings from it, and takes the node's inputs
by position. MXNet 1.x names the operators `_sg_mkldnn_*`, and 2.0 names them `_sg_onednn_*`.
"""

from __future__ import annotations

from dataclasses import dataclass

from convertkit.graph.nodes import Node
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import BUILT_IN, Attributes, Context

SUMS = ("elemwise_add", "_npi_add")


@dataclass(frozen=True)
class Layer:
    """A node of the subgraph. It has MXNet's meaning, even if a plug-in converts its operator."""

    node: Node
    context: Context

    @property
    def settings(self) -> Attributes:
        return BUILT_IN[self.node.op].attributes(self.node)

    @property
    def kind(self) -> str:
        """An activation's `act_type`, or else the operator."""
        return str(self.settings.get("act_type", self.node.op))

    def __call__(self, *inputs: Tensor) -> Tensor:
        return BUILT_IN[self.node.op](self.node, inputs, self.context)[0]


class Layers:
    """The layers of a node's subgraph, to be claimed in order by the flags that announce them."""

    def __init__(self, context: Context) -> None:
        if len(context.subgraphs) != 1:
            raise Refusal("the export lacks the subgraph that holds its layers")
        nodes = context.subgraphs[0].nodes
        self._left = [Layer(node, context) for node in nodes if not node.is_variable]

    def take(self, *operators: str) -> Layer:
        if not self._left or self._left[0].node.op not in operators:
            found = self._left[0].node.op if self._left else "nothing"
            raise Refusal(
                f"its attributes call for {' or '.join(operators)} where its subgraph has {found}"
            )
        layer = self._left.pop(0)
        if layer.kind == "clip" and layer.settings["a_min"] != 0:
            raise Refusal("oneDNN can fuse only a clip whose a_min is 0")
        return layer

    def finish(self) -> None:
        if self._left:
            raise Refusal(f"no attribute calls for the {self._left[0].node.op} in its subgraph")
