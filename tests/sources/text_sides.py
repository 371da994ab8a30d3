"""The text side of a bundle, with no model behind it."""

import json
from dataclasses import replace
from types import SimpleNamespace

from convertkit.graph.nodes import Graph
from convertkit.runtime.format.manifest import checksum, digest
from convertkit.runtime.text import Text
from convertkit.sources.cards import find_card
from convertkit.sources.ledger import Ground, Ledger
from convertkit.sources.source import Request, Role, Source
from convertkit.sources.text import add_tokenizers
from convertkit.sources.text.draft import Draft


def old_vocabulary(path, tokens, **named):
    ids = {token: n for n, token in enumerate(tokens)}
    path.write_text(json.dumps({"idx_to_token": tokens, "token_to_idx": ids, **named}))
    return path


def source_of(card, sizes, settings=None, head="classify", nodes=(), weights=None):
    """A source of this card, or an export if there is none, with tables of these sizes."""
    roles = {f"ids{n}": Role("ids", size) for n, size in enumerate(sizes)}
    main = SimpleNamespace(roles=roles, graph=Graph(tuple(nodes), (), numpy_shapes=False))
    ledger = Ledger()
    ledger.state(settings or {}, Ground("user", "--set"))
    source = Source("model", "export", {"main": main}, weights or {}, head, ledger=ledger)
    if not card:
        return source
    release = ledger.known("release", otherwise="v0.10")
    return replace(
        source, kind="checkpoint", card=find_card(card)[0], settings={"release": release}
    )


def text_side(folder, source, beside=None, **options):
    draft = Draft(source)
    add_tokenizers(draft, Request("model.params", folder, **options), beside, None)
    source.ledger.refuse_unused()
    source.ledger.close([])
    files = {"tokenizer.json": draft.tokenizer, "target_tokenizer.json": draft.target_tokenizer}
    (folder := folder / "bundle").mkdir(exist_ok=True)
    bound = source.main.roles["ids0"].bound
    manifest = {
        "source": {"head": source.head, "settings": []},
        "text": draft.settings,
        "inputs": [{"name": "ids", "role": "ids", "bound": bound, "shape": [1, 9999]}],
        "dims": {},
        "checksums": {x: checksum(path.rename(folder / x)) for x, path in files.items() if path},
    }
    return Text(folder, manifest | {"digest": digest(manifest)})


def reader(folder, card, sizes, settings=None, beside=None, **options):
    return text_side(folder, source_of(card, sizes, settings), beside, **options)
