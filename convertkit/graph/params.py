"""Every container that MXNet has used for `.params`: the binary list, the zip and the bare `.npy`.

Sparse arrays come back dense, and bfloat16 as float32.
"""

from __future__ import annotations

import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from convertkit.errors import BadInput
from convertkit.graph import limits
from convertkit.graph.attributes import DTYPES

Arrays = dict[str, np.ndarray]

_LIST_MAGIC = (0x112).to_bytes(8, "little")
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_BFLOAT16 = np.dtype([("bfloat16", "<u2")])
_FLAGS = dict(enumerate([*map(np.dtype, DTYPES), _BFLOAT16]))
_INDEX_ARRAYS = {0: 0, 1: 1, 2: 2}  # how many each storage type has: dense, row_sparse and csr
# What zipfile and NumPy raise for damaged bytes.
_DAMAGE = (
    *(ValueError, LookupError, TypeError, EOFError, OSError, RuntimeError, SyntaxError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


def is_params_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8).startswith((_LIST_MAGIC, b"PK"))


def read_params(path: Path) -> Arrays:
    """The arrays by name, without the `arg:` and `aux:` of an export."""
    limits.check_file(path, limits.PARAMS_BYTES)
    content = np.memmap(path, np.uint8, "r").view(np.ndarray)
    try:
        if bytes(content[:8]) == _LIST_MAGIC:
            arrays = _read_list(_Reader(content))
        elif bytes(content[:2]) == b"PK":
            arrays = _read_zip(path)
        elif bytes(content[:6]) == b"\x93NUMPY":
            arrays = {"arr_0": _read_npy(content)}
        else:
            raise ValueError("it does not start like any MXNet parameter file")
    except _DAMAGE as error:
        raise BadInput(f"{path}: cannot read the arrays: {error}") from None
    return {name.removeprefix("arg:").removeprefix("aux:"): x for name, x in arrays.items()}


def _checked(shape: Sequence[int]) -> tuple[int, ...]:
    if problem := limits.shape_problem(shape):
        raise ValueError(problem)
    return tuple(shape)


class _Reader:
    def __init__(self, content: np.ndarray, position: int = 0) -> None:
        self.content, self.position = content, position

    def array(self, dtype: Any, shape: Sequence[int]) -> np.ndarray:
        size = math.prod(_checked(shape)) * np.dtype(dtype).itemsize
        start, self.position = self.position, self.position + size
        if self.position > len(self.content):
            raise ValueError(f"it is cut short: {size:,} bytes are announced at byte {start:,}")
        array = self.content[start : self.position].view(dtype).reshape(shape)
        if dtype == _BFLOAT16:
            return np.asarray(array["bfloat16"].astype(np.uint32) << np.uint32(16)).view(np.float32)
        return array

    def number(self, dtype: str) -> int:
        return int(self.array(dtype, ()))

    def count(self) -> int:
        count = self.number("<u8")
        if count > len(self.content) - self.position:
            raise ValueError(f"the count {count:,} is larger than the rest of the file")
        return count

    def sizes(self, dtype: str, ndim: int) -> tuple[int, ...]:
        _checked((1,) * min(ndim, limits.RANK + 1))
        return tuple(self.array(dtype, (ndim,)).tolist())

    def shape(self) -> tuple[int, ...]:
        ndim = self.number("<i4")
        return (-1,) if ndim == -1 else self.sizes("<i8", ndim)

    def dtype(self) -> np.dtype:
        flag = self.number("<i4")
        if flag not in _FLAGS:
            raise ValueError(f"{flag} is not a dtype flag")
        return _FLAGS[flag]


def _read_list(reader: _Reader) -> Arrays:
    reader.position = 16
    arrays = [_read_record(reader) for _ in range(reader.count())]
    names = [bytes(reader.array("u1", [reader.count()])).decode() for _ in range(reader.count())]
    if names and len(names) != len(arrays):
        raise ValueError(f"it has {len(arrays)} arrays and {len(names)} names")
    named = zip(names or (f"arr_{n}" for n in range(len(arrays))), arrays, strict=True)
    return {name: array for name, array in named if array is not None}


def _read_record(reader: _Reader) -> np.ndarray | None:
    version = reader.number("<u4")
    storage = reader.number("<i4") if version in (_V2, _V3) else 0
    if storage not in _INDEX_ARRAYS:
        raise ValueError(f"{storage} is not a storage type")
    stored = reader.shape() if storage else ()
    shape = reader.shape() if version in (_V1, _V2, _V3) else reader.sizes("<u4", version)
    if -1 in shape if version == _V3 else not shape:
        return None
    reader.array("<i4", (2,))  # the device
    dtype = reader.dtype()
    layouts = [(reader.dtype(), reader.shape()) for _ in range(_INDEX_ARRAYS[storage])]
    data = reader.array(dtype, stored if storage else shape)
    return _dense(shape, data, *(reader.array(*layout) for layout in layouts)) if storage else data


def _dense(shape: Sequence[int], data: np.ndarray, *positions: np.ndarray) -> np.ndarray:
    """A sparse array as dense. `positions` is row_sparse's rows, or csr's indptr and indices."""
    try:
        result = np.zeros(_checked(shape), data.dtype)
    except MemoryError:
        raise ValueError(f"the sparse array of shape {shape} does not fit in memory") from None
    if data.size and len(positions) == 1:
        result[positions[0]] = data
    elif data.size:
        starts, columns = positions
        result[np.searchsorted(starts, np.arange(data.size), "right") - 1, columns] = data
    return result


def _read_npy(content: np.ndarray) -> np.ndarray:
    header = io.BytesIO(bytes(content[: 2**16]))
    wide = np.lib.format.read_magic(header) != (1, 0)
    read = np.lib.format.read_array_header_2_0 if wide else np.lib.format.read_array_header_1_0
    shape, by_columns, dtype = read(header)
    if dtype not in _FLAGS.values():
        raise ValueError(f"{dtype} is not a type of MXNet's")
    array = _Reader(content, header.tell()).array(dtype, shape[::-1] if by_columns else shape)
    return array.T if by_columns else array


def _read_zip(path: Path) -> Arrays:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > limits.PARAMS_BYTES:
            raise ValueError(f"it unpacks to over the limit of {limits.PARAMS_BYTES:,} bytes")
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        sparse = [name.removesuffix("/format") for name in names if name.endswith("/format")]

        def read(name: str) -> np.ndarray:
            return _read_npy(np.frombuffer(archive.read(f"{name}.npy"), np.uint8))

        arrays = {name: read(name) for name in names if name.rpartition("/")[0] not in sparse}
        for name in sparse:
            # The header of format.npy is malformed, so the members themselves tell the format.
            parts = ("indptr", "indices") if f"{name}/indptr" in names else ("indices",)
            positions = (read(f"{name}/{part}") for part in parts)
            arrays[name] = _dense(read(f"{name}/shape").tolist(), read(f"{name}/data"), *positions)
    return arrays


def write_arrays(path: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """A zip of `.npy` members, which is both NumPy's `.npz` and MXNet 2.0's `.params`.

    Unlike `numpy.savez` it takes any name, keeps the suffix, and holds one array at a time.
    """
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
                np.lib.format.write_array(member, np.asarray(array, order="C"), allow_pickle=False)
