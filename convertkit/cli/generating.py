"""The `generate` command."""

import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

import convertkit
from convertkit.cli.output import Bundle, Json, Threads, emit
from convertkit.errors import BadInput, unknown


def _prompt(text: str, as_ids: bool) -> Any:
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig").strip() if text == "-" else text
        return [int(word) for word in text.replace(",", " ").split()] if as_ids else text
    except UnicodeError as error:
        raise BadInput(f"standard input is not UTF-8 text: {error}") from None
    except ValueError:
        raise BadInput(
            "with --ids, a text must be whole numbers between spaces or commas"
        ) from None


def generate(
    bundle: Bundle,
    texts: Annotated[
        list[str],
        Argument(metavar="TEXT...", help='Several make a batch; "-" reads standard input.'),
    ],
    ids: Annotated[bool, Option("--ids", help="Take and give token ids instead of text.")] = False,
    truncate: Annotated[
        bool, Option("--truncate", help="Cut a text that is too long for the model.")
    ] = False,
    num_beams: Annotated[int | None, Option(help="1 is greedy search.")] = None,
    length_penalty: Annotated[
        float | None, Option(help="Scores are divided by length to this power.")
    ] = None,
    early_stopping: Annotated[
        bool | None, Option(help="Stop once enough beams have ended.")
    ] = None,
    no_repeat_ngram_size: Annotated[
        int | None, Option(help="Never repeat a run of this many tokens.")
    ] = None,
    forced_bos_token_id: Annotated[int | None, Option(help="The first token to generate.")] = None,
    forced_eos_token_id: Annotated[
        int | None, Option(help="The token at the length limit.")
    ] = None,
    min_length: Annotated[int | None, Option(help="In tokens, with a decoder's prompt.")] = None,
    max_length: Annotated[
        int | None,
        Option(help="In tokens, with a decoder's prompt. A translation's: in steps."),
    ] = None,
    min_new_tokens: Annotated[int | None, Option(help="In generated tokens.")] = None,
    max_new_tokens: Annotated[int | None, Option(help="In generated tokens.")] = None,
    repetition_penalty: Annotated[
        float | None, Option(help="Above 1, makes tokens that were used less likely.")
    ] = None,
    num_return_sequences: Annotated[
        int | None, Option(help="Results for each text: the best beams, or samples.")
    ] = None,
    stop_strings: Annotated[
        list[str] | None, Option(help="End at this string. Repeat it for several.")
    ] = None,
    do_sample: Annotated[bool | None, Option(help="Draw tokens at random.")] = None,
    temperature: Annotated[float | None, Option(help="Divides the logits before sampling.")] = None,
    top_k: Annotated[int | None, Option(help="Sample among this many tokens.")] = None,
    top_p: Annotated[float | None, Option(help="Sample among this much probability.")] = None,
    seed: Annotated[int | None, Option(help="Makes sampling repeatable.")] = None,
    decoder_start_token_id: Annotated[
        int | None, Option(help="The token that a translation or summary starts from.")
    ] = None,
    eos_token_id: Annotated[int | None, Option(help="The token that ends a result.")] = None,
    lp_alpha: Annotated[
        float | None, Option(help="GluonNLP and Sockeye: the power of the length penalty.")
    ] = None,
    lp_k: Annotated[
        float | None, Option(help="GluonNLP and Sockeye: the offset of the length penalty.")
    ] = None,
    without: Annotated[
        list[str] | None, Option(metavar="NAME", help="Drop an option that the model stores.")
    ] = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Generate text. The options are Transformers', or GluonNLP's for its translation models."""
    given = dict(locals())
    from convertkit.runtime.generation.options import GENERATION_KEYS
    from convertkit.runtime.generation.translation import TRANSLATION_KEYS

    model = convertkit.load(bundle, threads)
    stored = model.manifest["generation"]["defaults"] if "generation" in model.manifest else {}
    for name in without or []:
        if name not in stored:
            raise unknown("stored option", name, stored)
    names = (*GENERATION_KEYS, *TRANSLATION_KEYS)
    options = dict.fromkeys(without or []) | {
        x: given[x] for x in names if given.get(x) is not None
    }
    prompts = [_prompt(text, ids) for text in texts]
    one_each = (stored | options).get("num_return_sequences") in (None, 1)
    if len(prompts) == 1 and one_each and not (ids or as_json):
        for piece in model.stream(prompts[0], truncate=truncate, **options):
            typer.echo(piece, nl=False)
        typer.echo()
        return
    results = model.generate(prompts, truncate=truncate, **options)
    if as_json:
        emit({"ids" if ids else "texts": results})
    else:
        lines = results if one_each else [x for several in results for x in several]
        typer.echo("\n".join(" ".join(map(str, line)) if ids else line for line in lines))
