"""What `convert` prints when it is done."""

from __future__ import annotations

import shlex

from convertkit.cli.output import err, out, plain, table
from convertkit.cli.verification import show_verification
from convertkit.config.recipe import spelt
from convertkit.conversion import Conversion
from convertkit.runtime.format.manifest import TOKENIZER
from convertkit.runtime.format.schema import SourceInfo
from convertkit.runtime.inputs import describe
from convertkit.runtime.text import Text
from convertkit.runtime.text.batches import is_causal, mask_id


def _mask_token(reader: Text) -> str | None:
    """How the bundle's tokenizer spells a mask, if the model fills masks."""
    if reader.manifest["source"].get("head") != "lm" or is_causal(reader):
        return None
    mask = mask_id(reader)
    return None if mask is None else reader.tokenizer.id_to_token(mask)


def _next_command(result: Conversion) -> str:
    """A command that tries the new bundle out."""
    manifest, folder = result.manifest, shlex.quote(str(result.bundle))
    head, reader = manifest["source"].get("head"), Text(result.bundle, manifest)
    if manifest["verification"]["status"] == "not_run":
        return f"convertkit verify {folder}"
    # A translation model that only scores needs both sides, which one text cannot give.
    translates = "needs_target" in reader.settings or "target_special" in reader.settings
    if TOKENIZER not in manifest["checksums"] or (translates and "generation" not in manifest):
        return f"convertkit bench {folder}"
    if "generation" in manifest:
        return f'convertkit generate {folder} "Your text"'
    if head in ("classify", "tag", "embed"):
        return f'echo "Your text" | convertkit predict {folder}'
    if head == "qa":
        return f"""echo '{{"text": "Who?", "pair": "A passage."}}' | convertkit predict {folder}"""
    text = f"Paris is the {_mask_token(reader) or 'capital'} of France."
    return f"convertkit run {folder} --text {shlex.quote(text)}"


def _show_recognition(source: SourceInfo) -> None:
    if "found" in source:
        sizes = (f"{key} {x}" for key, x in source["found"].items() if type(x) is int)
        found = [f"{source['family']} with the {source['head']} head", *sizes]
        out.print(plain(f"Found {', '.join(found)}."))
    by_detail: dict[str, list[str]] = {}
    for entry in source["settings"]:
        if entry["origin"] != "weights" or entry["setting"] not in source.get("found", {}):
            stated = f"{entry['setting']}={spelt(entry['value'])}"
            by_detail.setdefault(entry["detail"], []).append(stated)
    for detail, settings in by_detail.items():
        out.print(plain(f"From {detail}: {', '.join(settings)}."))


def summarize(result: Conversion) -> None:
    manifest = result.manifest
    _show_recognition(manifest["source"])
    if result.tuning:
        rows = (
            (
                x["kernel"],
                x["node"],
                x["trials"],
                f"{x['before_ms']:.3f}",
                f"{x['after_ms']:.3f}",
                f"{x['before_ms'] / x['after_ms']:.2f}",
            )
            for x in result.tuning
        )
        table(["Kernel", "Node", "Trials", "Before, ms", "After, ms", "Gain"], rows, numbers=4)
    show_verification(manifest["verification"])
    for note in result.notes:
        err.print(plain(f"note: {note}"))
    size = sum(path.stat().st_size for path in result.bundle.rglob("*")) / 1e6
    out.print(
        plain(
            f"Wrote {result.bundle} ({manifest['target']['name']}, {manifest['precision']}, "
            f"{size:,.0f} MB) in {result.seconds:.0f} s.",
            "bold",
        )
    )
    for side, specs in (("inputs", manifest["inputs"]), ("outputs", manifest["outputs"])):
        out.print(plain(f"  {side}: " + ", ".join(f"{x['name']} {describe(x)}" for x in specs)))
    if "levels" in manifest:
        out.print(plain("  levels: " + ", ".join(level["name"] for level in manifest["levels"])))
    out.print(plain(f"Next: {_next_command(result)}"))
