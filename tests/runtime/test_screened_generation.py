"""A decoder whose weights bfloat16 holds: its narrow weights and its screen change no result."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

import convertkit
from convertkit import pipeline
from convertkit.config.recipe import Recipe
from convertkit.passes import rotation
from convertkit.runtime.generation.decoding import Decoder, ScreenedDecoder
from convertkit.runtime.host import cpu_flags
from tests.conftest import tiny_config

pytestmark = pytest.mark.skipif("avx2" not in cpu_flags(), reason="a screen needs AVX2")

VOCABULARY, WIDTH = 2051, 134  # neither is a multiple of a panel, a word or a rotated block
CROWD, FEW, TWINS = range(100, 160), range(300, 308), (400, 1400)  # tokens that are nearly alike
SPIKY, EMPTY = 500, 501  # tokens with one huge weight, and with none
PROMPTS = [[5, 17, 9, 33], [7, 3], [50, 4, 2000]]


def in_bfloat16(array):
    return array.astype(ml_dtypes.bfloat16).astype(np.float32)


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """T5 with weights in bfloat16, its recipe, and the name of its embedding."""
    folder = tmp_path_factory.mktemp("screened")
    config = tiny_config(folder, "t5", vocab_size=VOCABULARY, d_model=WIDTH, num_layers=1)
    recipe = Recipe(source="t5", weights="random", model_config=config, head="generate")
    source = pipeline.load(recipe, folder)
    (name,) = (name for name, x in source.weights.items() if x.shape == (VOCABULARY, WIDTH))
    random = np.random.default_rng(0)
    table = random.standard_normal((VOCABULARY, WIDTH)) + random.standard_normal(WIDTH)
    for group in (CROWD, FEW):
        table[group] = table[group[0]] * random.normal(1, 0.002, (len(group), WIDTH))
    table[TWINS[1]] = table[TWINS[0]]
    table[SPIKY, 7], table[EMPTY] = 60, 0
    weights = {key: in_bfloat16(x) for key, x in {**source.weights, name: table}.items()}
    return source.with_weights(weights), recipe, name


@pytest.fixture(scope="module", params=["cpu", pytest.param("x86-64-v3", marks=pytest.mark.slow)])
def compiled(request, traced, tmp_path_factory):
    source, recipe, _ = traced
    optimized = pipeline.optimize(source, recipe.model_copy(update={"target": request.param}))
    return optimized, pipeline.compile(optimized, tmp_path_factory.mktemp("bundle"))


@pytest.fixture(scope="module")
def model(compiled):
    return convertkit.load(compiled[1].folder)


def call(model, function, features):
    library = model.library
    return library.array(library.call(function, library.tensor(np.float32(features)))[0])


def watched_argmax(model, features):
    """The best tokens, and the result of each product: the screen's, then any in float32."""
    products = []

    def observer(function, name, before, _, *arguments):
        if name.startswith("dense") and not before:
            result = model.library.array([x for x in arguments if hasattr(x, "shape")][-1])
            products.append(result[: len(features) * VOCABULARY].reshape(-1, VOCABULARY).copy())
        return 0

    with model.library.observed(observer):
        return call(model, "argmax", features)[:, 0], products


def screened_argmax(model, features):
    """The best tokens, and whether the screen proved them with no product in float32."""
    best, products = watched_argmax(model, features)
    return best, len(products) == 1


def worst_features(table, layout):
    """Rows whose rotation points along the rounding error of one token's weights."""
    centred = table - table.mean(axis=0)
    factors = rotation.input_factors(centred)
    rotated = rotation.rotated_weights(centred, factors)
    errors = rotated - layout.quantize(rotated) * layout.scales(rotated)[:, None]
    return errors[::10] @ rotation.rotated_weights(np.eye(WIDTH, dtype=np.float32), factors).T


@pytest.mark.parametrize("scale", [1, 1e-42, 1e-20, 1e15])
def test_no_logit_exceeds_its_bound(traced, compiled, model, scale):
    table, machine = traced[0].weights[traced[2]], compiled[0].builds[0].backend.machine
    layout = machine.microkernel("int8").weight_format(machine.panel)
    worst = worst_features(table, dataclasses.replace(layout, rotated=True))
    random = np.random.default_rng(0)
    outliers = random.standard_cauchy((50, WIDTH))
    offset = random.normal(1000, 0.01, (5, WIDTH))
    features = np.vstack([worst, -worst, outliers, offset, np.eye(WIDTH)]) * scale
    _, (upper, *_) = watched_argmax(model, features)
    room = upper - call(model, "logits", features)
    assert (room >= 0).all()
    if scale == 1:  # the worst rows do use up much of their room
        own = room[: len(worst), ::10].diagonal()
        assert np.median(own / np.median(room[: len(worst)], axis=1)) < 0.7


def test_a_race_in_the_last_bits_has_one_winner_with_or_without_the_screen(traced, model):
    table = traced[0].weights[traced[2]].astype(np.float64)
    features = (
        table[FEW[0]] - table.mean(axis=0) + np.random.default_rng(0).normal(size=(60, WIDTH))
    )
    gaps = table[FEW[1:]] - table[FEW[0]]
    features -= features @ np.linalg.pinv(gaps) @ gaps  # all of FEW now tie, but for rounding
    found = [screened_argmax(model, row[None]) for row in features]
    assert [best[0] for best, _ in found] == call(model, "logits", features).argmax(axis=1).tolist()
    assert 10 < sum(screened for _, screened in found) < 60


@pytest.mark.parametrize(
    ("token", "proven"),
    [(VOCABULARY - 1, True), (SPIKY, True), (FEW[0], True), (CROWD[0], False), (TWINS[1], False)],
)
@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_the_screen_finds_the_largest_logit_or_gives_way(traced, model, token, proven, scale):
    table = traced[0].weights[traced[2]]
    noise = np.random.default_rng(token).normal(0, 0.3, (21, WIDTH))
    features = (table[token] - table.mean(axis=0) + noise) * scale
    best, screened = screened_argmax(model, features)
    assert best.tolist() == call(model, "logits", features).argmax(axis=1).tolist()
    assert screened == proven


@pytest.mark.parametrize("odd", [0, 1e-30, 1e30, np.inf, np.nan])
def test_a_row_that_has_no_useful_bound_gets_all_its_logits(model, odd):
    features = np.random.default_rng(0).standard_normal((3, WIDTH))
    features[1] *= odd
    best, screened = screened_argmax(model, features)
    assert best.tolist() == call(model, "logits", features).argmax(axis=1).tolist()
    assert not screened


def test_narrow_weights_give_the_float32_product_in_less_space(traced, compiled, model):
    weights = traced[0].weights
    features = np.random.default_rng(0).standard_normal((13, WIDTH)).astype(np.float32)
    want = features.astype(np.float64) @ weights[traced[2]].T
    np.testing.assert_allclose(call(model, "logits", features), want, atol=1e-4)
    assert compiled[1].manifest["weights"]["bytes"] < sum(x.nbytes for x in weights.values())


@pytest.mark.parametrize(
    ("options", "screens"),
    [
        ({}, True),
        ({"forced_bos_token_id": 9, "forced_eos_token_id": 1}, True),
        ({"no_repeat_ngram_size": 2}, True),
        ({"do_sample": True, "seed": 1, "top_k": 1}, True),
        ({"min_new_tokens": 3}, True),
        ({"min_new_tokens": 6}, False),
        ({"do_sample": True, "seed": 1}, False),
        ({"repetition_penalty": 1.5}, False),
        ({"num_beams": 3}, False),
    ],
)
def test_no_option_gives_other_tokens_for_the_screen(model, monkeypatch, options, screens):
    argmax, calls = ScreenedDecoder.argmax, []
    monkeypatch.setattr(ScreenedDecoder, "argmax", lambda self: calls.append(1) or argmax(self))
    got = model.generate(PROMPTS, max_new_tokens=6, **options)
    assert bool(calls) == screens
    monkeypatch.setattr(ScreenedDecoder, "greedy", Decoder.greedy)
    assert got == model.generate(PROMPTS, max_new_tokens=6, **options)


@pytest.mark.parametrize(("value", "word"), [(1 + 2**-23, "float32"), (np.inf, "int32")])
def test_one_weight_that_needs_float32_or_is_infinite_rules_the_screen_out(traced, value, word):
    source, recipe, name = traced
    table = source.weights[name].copy()
    table[-1, -1] = value
    (build,) = pipeline.optimize(source.with_weights({name: table}), recipe).builds
    assert "screened" not in build.program.generation
    assert [x.dtype for x in build.module.weights if x.name == name] == [word]


@pytest.mark.slow
@pytest.mark.parametrize("compiled", ["cpu"], indirect=True)
def test_verification_checks_the_screen(compiled, tmp_path, monkeypatch):
    assert pipeline.verify(*compiled, tmp_path).manifest["verification"]["status"] == "passed"
    argmax = ScreenedDecoder.argmax
    monkeypatch.setattr(ScreenedDecoder, "argmax", lambda self: argmax(self) ^ 1)
    with pytest.raises(convertkit.CheckFailed, match="top-k"):
        pipeline.verify(*compiled, tmp_path)
