"""Prints what the real AutoTokenizer makes of some texts. It runs where Transformers is installed.

Its input is a JSON list of folders, each with its texts.
"""

import json
import sys

from transformers import AutoTokenizer


def results(folder, texts):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    # Where a special token is normalised, tokenizers 0.x forgets to leave it out of a decoded text.
    is_faulty = tokenizer.backend_tokenizer.normalizer is not None and any(
        x.special and x.normalized for x in tokenizer.added_tokens_decoder.values()
    )
    found = []
    for text, pair in texts:
        encoded = tokenizer(text, pair)
        ids = encoded["input_ids"]
        types = encoded.get("token_type_ids", [0] * len(ids))
        decoded = [] if is_faulty else [tokenizer.decode(ids, skip_special_tokens=True)]
        found.append([ids, types, *decoded])
    return found


json.dump([results(*job) for job in json.load(sys.stdin)], sys.stdout)
