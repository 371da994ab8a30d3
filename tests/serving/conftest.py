import pytest

import convertkit
from tests.runtime.test_predict import export
from tests.serving.servers import Process


@pytest.fixture(scope="session")
def models(tmp_path_factory, net_bundle):
    """A tiny model for each head that scores, and one that has no tokenizer."""
    heads = {
        "classify": (3, {"labels": "gut,böse,so so"}),
        "tag": (3, {"labels": "O,B-LOC,I-LOC"}),
        "qa": (2, {}),
        "embed": (8, {}),
    }
    made = {
        head: export(tmp_path_factory.mktemp(head), head, width, **options)[0]
        for head, (width, options) in heads.items()
    }
    return made | {"net": convertkit.load(net_bundle)}


@pytest.fixture(scope="session")
def server(models):
    with Process(*(f"{name}={model.folder}" for name, model in models.items())) as process:
        yield process
