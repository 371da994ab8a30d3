import pytest

from convertkit.ir import build
from convertkit.ops import CONVERTERS


@pytest.fixture
def sabotage(monkeypatch):
    """Passes each element of an operator's result through `change(value, indices)`."""

    def install(op, change):
        right = CONVERTERS[op]

        class Wrong(type(right)):
            def __call__(self, *arguments):
                (x,) = right(*arguments)
                return [build.compute(x.shape, lambda at: change(x[at], at))]

        fields = right.name, right.function, right.ignore, right.reads, right.check
        monkeypatch.setitem(CONVERTERS, op, Wrong(*fields))

    return install
