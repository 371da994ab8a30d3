"""Says what a file seems to be, when it is the checkpoint of no family."""

from __future__ import annotations

import re
from pathlib import Path

from convertkit.errors import BadInput
from convertkit.graph.params import Arrays
from convertkit.sources import prefixed_names, tracing
from convertkit.sources.recognition import nearest_family, partly_fitting

_SHOWN = 6
_END_BYTES = 2**16
_PYTORCH = "a PyTorch file"
# By how a file starts.
_FOREIGN = {
    rb"PK\x03\x04.{26}[^/]{0,255}/(data\.pkl|\.format_version)": _PYTORCH,
    rb"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46": _PYTORCH,
    rb"\x80[\x02-\x05][\x95c}\](]": "a Python pickle",
    rb"\x89HDF\r\n": "an HDF5 file, as Keras writes",
    rb"\x93NUMPY": "a single NumPy array",
    rb"GGUF": "a GGUF file",
    rb".{4}TFL3": "a TensorFlow Lite model",
    rb"\x08[\x03-\x0f][\x12\x3a]": "an ONNX model",
}


def foreign_kind(file: Path) -> str | None:
    """What the file seems to be, if its first bytes are those of another library's format."""
    with file.open("rb") as stream:
        start = stream.read(512)
    return next((kind for x, kind in _FOREIGN.items() if re.match(x, start, re.DOTALL)), None)


def refuse_foreign(file: Path) -> None:
    if kind := foreign_kind(file):
        raise BadInput(
            f"{file} seems to be {kind}, and not a model of MXNet's.\n"
            "  Name an export's -symbol.json, a GluonNLP .params file, or the folder of a "
            "Hugging Face model."
        )


def _has_names_of_an_export(file: Path) -> bool:
    """Whether the file's arrays have the prefixes arg: or aux:, as an export's do.

    Both of MXNet's formats list the names last, so only the end is read.
    """
    with file.open("rb") as stream:
        stream.seek(max(file.stat().st_size - _END_BYTES, 0))
        return bool(re.search(rb"(arg|aux):\w\w", stream.read()))


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(names[:_SHOWN]) + more


def _description(file: Path, saved: Arrays, scratch: Path) -> str:
    factory, names = tracing.FACTORY_ADVICE.format(file), _listed(list(saved))
    if not saved:
        return "  It holds no arrays."
    if all(re.fullmatch(r"arr_\d+", name) for name in saved):
        return "  It holds plain arrays with no names, such as data, and no network."
    is_prefixed = prefixed_names.are_prefixed(saved)
    if _has_names_of_an_export(file):
        half = "  It seems to be half of an export. Put its -symbol.json beside it."
        return f"{half}\n{prefixed_names.ADVICE}" if is_prefixed else half
    if is_prefixed and file.suffix != ".npz":
        half = "  If it is half of an export, put its -symbol.json beside it."
        return f"{prefixed_names.ADVICE}\n{half}"
    alike = partly_fitting(saved)
    if alike and (nearest := nearest_family(saved, tracing.parameter_names(alike, scratch))):
        family, misfits = nearest
        detail = f"these names do not fit it: {_listed(misfits)}"
        problem = detail if misfits else "it lacks some of its weights"
        return f"  The nearest is {family}, but {problem}.\n{factory}"
    if file.suffix == ".npz":
        return f"  It seems to be a NumPy file, with the arrays {names}.\n{factory}"
    return f"  Its network is unknown. Its arrays are {names}.\n{factory}"


def unknown_checkpoint(file: Path, saved: Arrays, scratch: Path) -> BadInput:
    """The error for arrays that fit no card. MXNet starts only if some of their names do."""
    return BadInput(
        f"{file} is not a checkpoint of any family that `convertkit list` shows.\n"
        + _description(file, saved, scratch)
    )
