"""Cached decoding against the plain way: running the whole sequence again for every token."""

import io
import itertools
import json
import shutil
import sys

import numpy as np
import pytest

import convertkit
from convertkit.bundle.writing import seal
from tests.conftest import convert_tiny, python

PROMPTS = [[5, 17, 9, 33, 8, 41, 12], [7, 3], [50, 4, 4, 21]]
WORDS = ["<s>", "<pad>", "</s>", "<mask>", *(f"w{n}" for n in range(4, 61))]


def add_tokenizer(folder):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": n, "content": word, "special": True, **flags} for n, word in enumerate(WORDS[:4])
    ]
    model = {
        "type": "WordLevel",
        "vocab": {word: n for n, word in enumerate(WORDS)},
        "unk_token": "<pad>",
    }
    ends = {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]}
    document = {
        "version": "1.0",
        "added_tokens": added,
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": ends,
        "model": model,
    }
    (folder / "tokenizer.json").write_text(json.dumps(document))
    seal(folder, json.loads((folder / "manifest.json").read_text()))
    return folder


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    made = {}

    def model(name):
        if name not in made:
            result = convert_tiny(tmp_path_factory.mktemp(name), name, head="generate")
            assert result.manifest["verification"]["status"] == "passed"
            made[name] = convertkit.load(add_tokenizer(result.bundle))
        return made[name]

    return model


def log_probabilities(model, prompt, tokens):
    inputs = (
        [[tokens]]
        if model.manifest["generation"]["decoder_only"]
        else [[prompt], [len(prompt)], [tokens], [len(tokens)]]
    )
    logits = model(*inputs)[0][0, -1].astype(float)
    return logits - np.log(np.exp(logits).sum())


def plain_search(model, prompt, beams, steps):
    """No token ends a sequence, and no pair of tokens comes twice."""
    settings = model.manifest["generation"]
    running = [
        (
            0.0,
            prompt
            if settings["decoder_only"]
            else [settings["defaults"]["decoder_start_token_id"]],
        )
    ]
    for _ in range(steps):
        grown = [
            (total + score, [*tokens, token])
            for total, tokens in running
            for token, score in enumerate(log_probabilities(model, prompt, tokens))
            if (tokens[-1], token) not in itertools.pairwise(tokens)
        ]
        running = sorted(grown, reverse=True)[:beams]
    return running[0][1]


@pytest.mark.parametrize("name", ["bart", "t5", "gpt2"])
def test_a_batch_with_a_cache_equals_each_text_without(models, name):
    model = models(name)
    for beams in (1, 3):
        got = model.generate(
            PROMPTS, num_beams=beams, max_new_tokens=9, no_repeat_ngram_size=2, eos_token_id=None
        )
        assert got == [plain_search(model, prompt, beams, 9) for prompt in PROMPTS]


def test_lengths_endings_and_forced_tokens(models):
    model, prompt = models("bart"), PROMPTS[0]
    favourite = model.generate(prompt, max_new_tokens=1)[-1]
    for beams in (1, 4):
        options = {"num_beams": beams, "eos_token_id": favourite}
        assert model.generate(prompt, length_penalty=0.0, **options) == [2, favourite]
        assert favourite not in model.generate(prompt, min_length=6, **options)[1:6]
        assert favourite not in model.generate(prompt, min_new_tokens=6, **options)[1:7]
        forced = model.generate(
            prompt,
            min_length=8,
            max_length=8,
            forced_bos_token_id=44,
            forced_eos_token_id=45,
            **options,
        )
        assert (len(forced), forced[1], forced[-1]) == (8, 44, 45)


def test_sampling_is_seeded_and_follows_the_distribution(models):
    model, prompt = models("gpt2"), PROMPTS[1]
    options = {"do_sample": True, "temperature": 0.7, "top_k": 4, "top_p": 0.999}
    assert (
        model.generate(prompt, seed=1, **options)
        == model.generate(prompt, seed=1, **options)
        != model.generate(prompt, seed=2, **options)
    )
    weights = np.exp(log_probabilities(model, prompt, prompt) / 0.7)
    weights[weights < np.sort(weights)[-4]] = 0
    drawn = [
        model.generate(prompt, seed=seed, max_new_tokens=1, **options)[-1] for seed in range(1000)
    ]
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=61) / 1000, weights / weights.sum(), atol=0.05
    )
    assert model.generate(prompt, do_sample=True, top_k=0, top_p=1e-6) == model.generate(prompt)


def test_text_streams_and_comes_from_the_command_line_and_the_loader(models, cli, monkeypatch):
    model = models("bart")
    whole, pieces = model.generate("w9 w8", min_length=9), list(model.stream("w9 w8", min_length=9))
    assert ("".join(pieces), len(pieces) > 1) == (whole, True)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbfw9 w8\r\n")))
    assert cli("generate", model.folder, "-", "--min-length", 9)[:2] == (0, f"{whole}\n")
    assert (
        cli("generate", model.folder, "w9 w8", "w7", "--min-length", 9, "--json")[1]["texts"][0]
        == whole
    )
    script = "import loader; print(loader.load().generate('w9 w8', min_length=9))"
    assert python("-B", "-c", script, cwd=model.folder).stdout == f"{whole}\n"


def test_long_text_is_cut_only_on_request(models):
    model = models("bart")
    with pytest.raises(convertkit.BadInput, match=r"102 tokens.*48.*--truncate"):
        model.generate("w5 " * 100)
    assert model.generate("w5 " * 100, truncate=True) == model.generate("w5 " * 46)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (" \n", {}, "empty"),
        ([], {}, "empty"),
        ([61], {}, "outside the vocabulary"),
        ("w5", {"num_beam": 2}, "Did you mean 'num_beams'"),
        ("w5", {"num_beams": 0}, "num_beams=0 must be"),
        ("w5", {"temperature": float("nan")}, "temperature"),
        ("w5", {"max_new_tokens": 99}, "40 positions"),
        ("w5", {"repetition_penalty": 1.2}, "not implemented"),
    ],
)
def test_bad_requests(models, prompt, options, message):
    with pytest.raises(convertkit.BadInput, match=message):
        models("bart").generate(prompt, **options)


def test_run_shows_what_fills_a_mask(models, cli):
    model = models("bart")
    _, report, _ = cli("run", model.folder, "--text", "w9 <mask> w7", "w4", "--json")
    best = log_probabilities(model, [0, 9, 3, 7, 2], [2, 0, 9]).argmax()
    assert report["predictions"][0]["choices"][0]["best"][0]["value"] == WORDS[best]


def test_bundles_that_cannot_generate_or_read_text_say_so(bart_bundle, cli, tmp_path):
    assert "has no tokenizer" in cli("run", bart_bundle, "--text", "w5")[2]
    folder = add_tokenizer(shutil.copytree(bart_bundle, tmp_path / "copy"))
    assert "--head generate" in cli("generate", folder, "w5")[2]
