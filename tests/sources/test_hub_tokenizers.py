"""Hugging Face's tokenizer files, read as a bundle reads them, beside the real Transformers."""

import json
import random
import subprocess
from pathlib import Path

import pytest
import uv

from convertkit.runtime.manifest import TOKENIZER
from convertkit.runtime.text.tokenizing import Text
from convertkit.sources.ledger import Ground
from convertkit.sources.source import Source
from convertkit.sources.text import hub_tokenizers
from tests.sources import hub_folders

TRANSFORMERS = "transformers==5.27.1"


def reader(folder, **settings):
    """The text side of a bundle, without the model."""
    source = Source("", {}, {})
    source.ledger.state(settings, Ground("user", "--set"))
    saved = hub_tokenizers.from_folder(folder, source).to_str().encode()
    source.ledger.refuse_unused()
    ids = {"name": "ids", "role": "ids", "bound": 2**20}
    manifest = {"text": source.text, "source": {}, "inputs": [ids], "checksums": {}}
    text = Text(folder, manifest)
    manifest["checksums"][TOKENIZER], text._files[TOKENIZER] = "", saved
    return text


def differences(command, jobs):
    """Where the bundle's ids, types or decoded text are not those of Transformers."""
    script = Path(__file__).with_name("transformers_ids.py")
    done = subprocess.run(
        [*command, script], input=json.dumps(jobs), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for (folder, texts), results in zip(jobs, json.loads(done.stdout), strict=True):
        ours = reader(Path(folder))
        for (text, pair), want in zip(texts, results, strict=True):
            item = ours.joined(ours.pieces(text), pair and ours.pieces(pair))
            if (got := [item.ids, item.types, ours.decode(item.ids)])[: len(want)] != want:
                yield folder, text, pair, got, want


def seeded_job(folder, seed):
    chance, families = random.Random(seed), list(hub_folders.FAMILIES)
    hub_folders.write_folder(chance, folder / str(seed), families[seed % len(families)])
    texts = [
        (hub_folders.text(chance), hub_folders.text(chance) if n % 4 == 0 else None)
        for n in range(40)
    ]
    return str(folder / str(seed)), texts


@pytest.mark.network
@pytest.mark.slow
def test_seeded_folders_and_awkward_texts_give_the_ids_of_transformers(tmp_path):
    command = [uv.find_uv_bin(), "run", "--isolated", "--no-project", "--with", TRANSFORMERS]
    jobs = [seeded_job(tmp_path, seed) for seed in range(90)]
    assert next(differences([*command, "python"], jobs), None) is None
