"""The model that architecture.md follows through the compiler."""

from mxnet import gluon, np, npx


class Classifier(gluon.HybridBlock):
    def __init__(self) -> None:
        super().__init__()
        self.dense = gluon.nn.Dense(20, in_units=8)

    def forward(self, x: np.ndarray) -> np.ndarray:
        return npx.softmax(np.tanh(self.dense(x)))


def build() -> tuple[Classifier, np.ndarray]:
    block = Classifier()
    block.initialize()
    return block, np.ones((2, 8))
