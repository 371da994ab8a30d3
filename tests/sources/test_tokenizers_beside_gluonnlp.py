"""Holds the tokenizers to the real GluonNLP 0.10, on seeded texts of awkward Unicode.

TOKENIZER_SEED chooses other texts.
"""

import json
import os
import random
import subprocess
import unicodedata
from pathlib import Path

import pytest
import uv

from convertkit.tracer.environments import GLUONNLP_0
from tests.sources.text_sides import reader

pytestmark = [pytest.mark.slow, pytest.mark.network]

WORDS = [
    *"the The town was NOT built in 1890, it's we'll I'M $3.50 ab abab ... `` '' ##a".split(),
    *"Café naïve Zürich Việt İstanbul ΟΔΟΣ Σ ΑΣ'Α ᾍΔΗΣ Straße ẞ ǅ ﬁne ½ ² ＡＢ ｶﾞ が Ⅷ".split(),  # noqa: RUF001
    *"한국어 모델을 ㄱㅏ 中文 日本語 हिन्दी ไทยน้ำ العَرَبِيَّة 😀 👩‍👩‍👧 ❤️ 👍🏽 ¨ ▁ Ġ".split(),
    *"[CLS] [SEP] [MASK] [UNK] <unk> <s> </s> <eos> <sep>".split(),
]
ODD = (
    "\0\x01\x1c\x1f\x7f\x85\xad\u200b\u200d\u202e\ufeff\ufffd"  # control and format characters
    "\t\n\r\x0b\xa0\u1680\u180e\u2003\u2028\u2029\u3000"  # white space, and what looks like it
    "\ue000\uf8ff\U000f0000\u0378\uffff"  # private-use and unassigned
    "\u0301\u0302\u0307\u0323\u0345\u20dd\u3099\u093e\u11a8"  # marks
    "\u037e\u1fef\u2260\uf900\U0002b820\U0002ceb0\u03a3"  # NFD gives punctuation; edges of CJK
)


def awkward_texts(rng, count):
    def any_character():
        """One of Unicode 3.2, on whose properties every Python agrees."""
        while True:
            character = chr(rng.randrange(rng.choice([0x250, 0x3400, 0x10000, 0x1D800])))
            if unicodedata.ucd_3_2_0.category(character) not in ("Cn", "Cs"):
                return character

    def part():
        word = rng.choice(WORDS)
        forms = [word, word, word.upper(), unicodedata.normalize("NFD", word)]
        return rng.choice([*forms, rng.choice(ODD), rng.choice(ODD), any_character()])

    return [
        "".join(
            part() + rng.choice(["", "", " ", " ", " ", "  "]) for _ in range(rng.randint(1, 9))
        )
        for _ in range(count)
    ]


def gluonnlp_cases(folder, corpus, texts):
    """GluonNLP's tokenizers need two packages that its environment lacks."""
    python, extras = GLUONNLP_0.python(), folder / "extras"
    install = [uv.find_uv_bin(), "pip", "install", "-q", "--python", python, "--target", extras]
    subprocess.run([*install, "regex", "sentencepiece"], check=True)
    (folder / "texts.json").write_text(json.dumps([corpus, texts]))
    script = Path(__file__).with_name("gluonnlp_tokenizers.py")
    environment = os.environ | {"PYTHONPATH": str(extras)}
    subprocess.run([python, script], cwd=folder, env=environment, check=True)
    return json.loads((folder / "cases.json").read_text())


def test_awkward_texts_get_the_ids_of_gluonnlp(tmp_path):
    rng = random.Random(int(os.environ.get("TOKENIZER_SEED", "0")))
    corpus, texts = awkward_texts(rng, 400), [*awkward_texts(rng, 600), "a" * 200, "a" * 201]
    cases, wrong = gluonnlp_cases(tmp_path, corpus, texts), {}
    for name, case in cases.items():
        files = {flag: tmp_path / file for flag, file in case["files"].items()}
        if "tokenizer" in files:
            files["tokenizer"] = str(files["tokenizer"])
        side = reader(tmp_path, case["card"], [case["size"]], case["settings"], **files)
        for text, want in zip(texts, case["ids"], strict=True):
            if (got := side.joined(side.pieces(text)).ids) != want:
                wrong.setdefault(name, []).append((ascii(text), got, want))
    assert cases
    assert not wrong
