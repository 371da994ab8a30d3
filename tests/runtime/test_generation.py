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
from convertkit.runtime.generation.options import resolve
from convertkit.runtime.generation.stored import from_generation_config, from_model_config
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


def next_logits(model, prompt, tokens):
    inputs = (
        [[tokens]]
        if model.manifest["generation"]["decoder_only"]
        else [[prompt], [len(prompt)], [tokens], [len(tokens)]]
    )
    return model(*inputs)[0][0, -1].astype(float)


def log_probabilities(model, prompt, tokens):
    logits = next_logits(model, prompt, tokens)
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
@pytest.mark.slow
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


@pytest.mark.parametrize("penalty", [0.6, 1.7])
def test_repetition_penalty_acts_on_logits_but_under_beams_on_log_probabilities(models, penalty):
    model = models("gpt2")

    def plain(prompt, beams):
        running, scores_of = [(0.0, prompt)], next_logits if beams == 1 else log_probabilities
        for _ in range(6):
            grown = [
                (total + score * (penalty ** -np.sign(score) if token in ids else 1), [*ids, token])
                for total, ids in running
                for token, score in enumerate(scores_of(model, prompt, ids))
            ]
            running = sorted(grown, reverse=True)[:beams]
        return [ids for _, ids in running] if beams > 1 else running[0][1]

    for beams in (1, 3):
        options = {"num_beams": beams, "num_return_sequences": beams, "max_new_tokens": 6}
        got = model.generate(PROMPTS, repetition_penalty=penalty, **options)
        assert got == [plain(prompt, beams) for prompt in PROMPTS]


def test_samples_of_one_text_differ_and_do_not_depend_on_the_batch(models, cli):
    model, options = models("gpt2"), {"do_sample": True, "seed": 3, "max_new_tokens": 6}
    three = model.generate(PROMPTS[1], num_return_sequences=3, **options)
    assert (len(set(map(tuple, three))), three[0]) == (3, model.generate(PROMPTS[1], **options))
    assert model.generate(PROMPTS, num_return_sequences=3, **options)[1] == three
    flags = "--num-beams", 3, "--num-return-sequences", 2, "--repetition-penalty", 1.5
    best = model.generate("w9", num_beams=3, num_return_sequences=2, repetition_penalty=1.5)
    assert cli("generate", model.folder, "w9", *flags)[1].splitlines() == best


def test_a_stop_string_ends_the_result_at_the_token_that_completes_it(models, cli):
    model, prompt = models("gpt2"), PROMPTS[0]
    options = {"no_repeat_ngram_size": 1, "max_new_tokens": 9}
    whole = model.generate(prompt, **options)
    words = [WORDS[token] for token in whole]
    for stop, length in [
        (f"{words[9]} {words[10][0]}", 11),  # it spans tokens, and ends inside one
        (f"{words[6]} {words[7]}", 8),  # it starts in the prompt
        (f"{words[1]} {words[2]}", 16),  # only the prompt has it
    ]:
        assert model.generate(prompt, stop_strings=["never", stop], **options) == whole[:length]
    flags = "--ids", "--no-repeat-ngram-size", 1, "--stop-strings", f"{words[8]} {words[9]}"
    shown = cli("generate", model.folder, " ".join(map(str, prompt)), *flags)[1]
    assert list(map(int, shown.split())) == whole[:10]
    beams = model.generate(prompt, num_beams=3, length_penalty=0.0, stop_strings=words[7])
    assert beams == whole[:8]


def test_a_stored_key_is_implemented_harmless_or_refused_by_name(models, cli, tmp_path):
    harmless = {"use_cache": True, "cache_implementation": "static", "transformers_version": "5"}
    unsampled = {"temperature": 0.0, "typical_p": 0.5, "guidance_scale": 1.0}
    kept = from_generation_config(harmless | unsampled | {"top_k": None})
    assert kept == unsampled == from_model_config(unsampled | {"n_layer": 2})
    assert resolve(kept, {}, 61).temperature == 0
    with pytest.raises(convertkit.BadInput, match="typical_p"):
        resolve(kept, {"do_sample": True, "temperature": 1}, 61)

    folder = shutil.copytree(models("gpt2").folder, tmp_path / "copy")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["generation"]["defaults"] |= from_generation_config({"next_years_rule": 2})
    seal(folder, manifest)
    code, _, error = cli("generate", folder, "w9")
    assert (code, "--without next_years_rule" in " ".join(error.split())) == (2, True)
    shown = cli("generate", folder, "w9", "--without", "next_years_rule")[1]
    assert shown == models("gpt2").generate("w9") + "\n"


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
        ("w5", {"guidance_scale": 3.0}, "guidance_scale=3.0 is not implemented"),
        ("w5", {"repetition_penalty": 0}, "repetition_penalty=0 must be"),
        ("w5", {"num_return_sequences": 2}, "needs num_beams of at least 2"),
        ("w5", {"stop_strings": [""]}, "none of them empty"),
        ("w5", {"do_sample": True, "temperature": 0}, "temperature above 0"),
        ("w5", {"lp_alpha": 0.6}, "unknown generation option 'lp_alpha'"),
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
