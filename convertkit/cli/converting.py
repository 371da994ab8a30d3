"""The commands that read a SOURCE, and `list`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from convertkit.cli.output import (
    GoldColumn,
    Json,
    PairColumn,
    Samples,
    Stages,
    Strict,
    TextColumn,
    emit,
    out,
    plain,
    table,
)
from convertkit.errors import BadInput

if TYPE_CHECKING:
    from convertkit.config.recipe import Recipe

_SOURCE = (
    "A .params checkpoint, a catalog model, a Hugging Face id, an exported -symbol.json, "
    " file.py:factory or gluonnlp:NAME."
)
Target = Annotated[
    str | None, Option(help="A name from `convertkit list`, or a profile's path. Default: cpu.")
]
Weights = Annotated[
    str | None, Option(help="A Hugging Face id or folder, a .params file, a zoo folder, or random.")
]
ModelConfig = Annotated[
    Path | None, Option(help="A checkpoint's model.yml, or its constructor's keywords.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="One setting. It overrides --model-config."),
]
Revision = Annotated[
    str | None, Option(metavar="REV", help="A branch, tag or commit of a Hugging Face model.")
]
Head = Annotated[str | None, Option(help="features, lm, classify, tag, qa, embed or generate.")]
Inputs = Annotated[
    list[str] | None,
    Option("--input", metavar="NAME=DIMS[:DTYPE]", help="As in data0=batch,seq:int32."),
]
Dims = Annotated[
    list[str] | None, Option("--dim", metavar="NAME=N|LO..HI", help="Fix or bound a named size.")
]
Python = Annotated[str | None, Option(help="The interpreter whose MXNet traces and verifies.")]
Plugins = Annotated[
    list[str] | None, Option("--plugin", help="A Python file with more converters.")
]
Keep = Annotated[
    list[str] | None,
    Option(metavar="NODE", help="An output of an export, in place of its own. Repeat it for more."),
]
Force = Annotated[bool | None, Option("--force", help="Replace an earlier result.")]

_STATUS = {
    "converted": ("converted", ""),
    "converted_here": ("converted here; TVM's importer lacked it", "green"),
    "unsupported": ("unsupported", "bold red"),
}


def recipe_of(options: dict[str, Any], config: Path | None = None) -> "Recipe":
    """The flags that were given, over the recipe's values."""
    from convertkit.config.recipe import Recipe, as_settings, read_recipe
    from convertkit.config.settings import validated

    values = read_recipe(config.expanduser()) if config else {}
    settings = as_settings(values.get("settings")) | as_settings(options.get("settings"))
    fields = {field.alias or name for name, field in Recipe.model_fields.items()}
    values |= {
        name: value for name, value in options.items() if name in fields and value not in (None, [])
    }
    values["settings"] = settings
    if "source" not in values:
        raise BadInput("name a SOURCE, as in: convertkit convert bart")
    return validated(Recipe, values, "the options")


def convert(
    source: Annotated[str | None, Argument(help=_SOURCE, show_default=False)] = None,
    target: Target = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The bundle's folder. Default: SOURCE-TARGET.")
    ] = None,
    weights: Weights = None,
    model_config: ModelConfig = None,
    settings: Settings = None,
    revision: Revision = None,
    head: Head = None,
    vocab: Annotated[
        Path | None, Option(help="GluonNLP's vocabulary JSON, or a vocab.txt.")
    ] = None,
    target_vocab: Annotated[Path | None, Option(help="That of a translation's output.")] = None,
    vocab_order: Annotated[
        str | None,
        Option(metavar="zoo|file", help="Of a vocab.txt's special tokens, for a 0.x BERT."),
    ] = None,
    tokenizer: Annotated[
        str | None,
        Option(help="A tokenizer.json, a Hugging Face id, a SentencePiece model, or BPE merges."),
    ] = None,
    labels: Annotated[
        str | None, Option(metavar="A,B,C", help="Class or tag names, or a file with one a line.")
    ] = None,
    inputs: Inputs = None,
    dims: Dims = None,
    precision: Annotated[
        str | None,
        Option(help="fp32 (the default); bf16, int8 or int8x16 on a CPU; fp16 on a GPU."),
    ] = None,
    tune: Annotated[int | None, Option(metavar="TRIALS", help="Search for faster kernels.")] = None,
    tune_at: Annotated[
        list[str] | None,
        Option(metavar="NAME=N", help="A size to tune at. Default: batch 1, length 128."),
    ] = None,
    rpc: Annotated[
        str | None, Option(metavar="HOST:PORT/KEY", help="Tune on the machines of a TVM tracker.")
    ] = None,
    skip_padding: Annotated[
        bool | None, Option("--skip-padding/--keep-padding", help="Do no work past valid_length.")
    ] = None,
    python: Python = None,
    plugins: Plugins = None,
    keep: Keep = None,
    config: Annotated[
        Path | None, Option(help="A YAML recipe of these options. Flags override it.")
    ] = None,
    verify: Annotated[
        bool | None, Option("--verify/--no-verify", help="Compare with MXNet. Default: yes.")
    ] = None,
    samples: Samples = None,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    gold_column: GoldColumn = None,
    strict: Strict = None,
    dump_ir: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write the program after each pass, then the TIR."),
    ] = None,
    force: Force = None,
    as_json: Json = False,
) -> None:
    """Trace, audit, compile and verify a model, and write its bundle."""
    recipe = recipe_of(dict(locals()), config)
    from convertkit import conversion
    from convertkit.cli.summary import summarize

    result = conversion.convert(recipe, Stages())
    if not as_json:
        summarize(result)
        return
    manifest = result.manifest
    emit(
        {
            "bundle": str(result.bundle),
            "source": manifest["source"],
            "target": manifest["target"],
            "levels": [level["name"] for level in manifest.get("levels", [])],
            "precision": manifest["precision"],
            "inputs": manifest["inputs"],
            "outputs": manifest["outputs"],
            "dims": manifest["dims"],
            "verification": manifest["verification"],
            "tuning": result.tuning,
            "notes": result.notes,
            "seconds": result.seconds,
        }
    )


def _show_audit(reports: list[dict[str, Any]]) -> None:
    counts: Counter[tuple[str, str]] = Counter()
    for operator in (x for report in reports for x in report["operators"]):
        counts[operator["name"], operator["status"]] += operator["count"]
    ordered = sorted(counts, key=lambda key: key[0].lower())
    table(
        ["Operator", "Status", "Count"],
        ((op, plain(*_STATUS[status]), counts[op, status]) for op, status in ordered),
        1,
    )
    for report in reports:
        if report["error"]:
            out.print(plain(f"{report['source']}: not audited", "red"))
            out.print(plain(f"error: {report['error']}"))
            continue
        count = len(report["causes"])
        verdict = f"{count} problem{'s' * (count > 1)}" if count else "every operator converts"
        caveat = (
            ""
            if report["shapes_checked"]
            else " (names and attributes only; with --input and weights, shapes too)"
        )
        out.print(plain(f"{report['source']}: {verdict}{caveat}", "red" if count else ""))
        for note in report["notes"]:
            out.print(plain(f"note: {note}"))
        for cause in report["causes"]:
            out.print(plain(f"error: {cause['text']}"))
        for advice in report["advice"]:
            out.print(plain(advice))


def audit_ops(
    sources: Annotated[
        list[str] | None,
        Argument(help=f"{_SOURCE} Default: the whole catalog.", show_default=False),
    ] = None,
    target: Target = None,
    weights: Weights = None,
    model_config: ModelConfig = None,
    settings: Settings = None,
    revision: Revision = None,
    head: Head = None,
    inputs: Inputs = None,
    dims: Dims = None,
    python: Python = None,
    plugins: Plugins = None,
    keep: Keep = None,
    as_json: Json = False,
) -> None:
    """List the operators of a model, and every one that cannot be converted."""
    options = recipe_of({**locals(), "source": ""})
    from convertkit.lowering.audit import audit

    reports = audit(sources or [], options)
    ok = not any(report["problems"] or report["error"] for report in reports)
    if as_json:
        emit({"ok": ok, "sources": reports})
    else:
        _show_audit(reports)
    raise typer.Exit(0 if ok else 1)


def trace(
    source: Annotated[str, Argument(help=_SOURCE)],
    prefix: Annotated[Path, Option("--output", "-o", metavar="PREFIX", help="Of the two files.")],
    weights: Weights = None,
    model_config: ModelConfig = None,
    settings: Settings = None,
    revision: Revision = None,
    head: Head = None,
    python: Python = None,
    force: Force = None,
    as_json: Json = False,
) -> None:
    """Write PREFIX-symbol.json and PREFIX-0000.params, which MXNet loads."""
    recipe = recipe_of(dict(locals()))
    from convertkit.sources import writing

    with Stages().stage("Load and trace"):
        result = writing.trace(recipe, prefix)
    if as_json:
        emit(result)
    else:
        out.print(plain(f"Wrote {result['symbol']} and {result['params']}."))


def setup(as_json: Json = False) -> None:
    """Install MXNet's own environment now, so that converting needs no network later."""
    from convertkit.tracer.environments import MXNET_2

    python = MXNET_2.python()
    if as_json:
        emit({"python": python})
    else:
        out.print(plain(f"MXNet is ready in {python}."))


def list_catalog(as_json: Json = False) -> None:
    """Show the catalog's models with their heads, and the targets."""
    from convertkit.config.targets import PRECISIONS, find_target, target_names
    from convertkit.sources.cards import cards

    models: list[dict[str, Any]] = [
        {
            "name": x.name,
            "summary": x.summary,
            "heads": x.heads,
            "weights": x.default.weights,
            "gluonnlp": x.release,
            "zoo_names": list(x.variants),
        }
        for x in cards()
    ]
    targets: list[dict[str, Any]] = [
        {"name": x.name, "device": x.device, "precisions": PRECISIONS[x.device]}
        for x in map(find_target, target_names())
    ]
    if as_json:
        emit({"models": models, "targets": targets})
        return
    rows = (
        (
            x["name"],
            x["gluonnlp"],
            ", ".join(x["heads"]),
            x["weights"] or "",
            "\n".join(x["zoo_names"]),
        )
        for x in models
    )
    table(["Model", "GluonNLP", "Heads (default first)", "Default weights", "Zoo names"], rows)
    out.print()
    table(["Target", "Precisions"], ((x["name"], ", ".join(x["precisions"])) for x in targets))
