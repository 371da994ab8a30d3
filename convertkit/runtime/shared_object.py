"""Loads a bundle's compiled code, and unloads it when its last model has gone.

The system maps a library once however often it is opened, and the code in it keeps a bare pointer
to the TVM module that opened it last. That module must outlive every user of the code. So models
share one module, and one that joins a user unknown to us stays for good.
"""

from __future__ import annotations

import ctypes
import os
import weakref
from pathlib import Path

import tvm_ffi


def loader_path(path: Path, checksum: str) -> str:
    """Names the library, even if an older one was loaded from the same path.

    The dynamic loader caches libraries by path, so the path is spelt differently for each checksum.
    """
    detour = "".join("./" if int(digit, 16) % 2 else ".//" for digit in checksum[:48])
    return f"{path.resolve().parent}/{detour}{path.name}"


def _is_mapped(path: str) -> bool:
    """Whether this process has the library open, under any name."""
    try:
        library = ctypes.CDLL(path, os.RTLD_NOLOAD)
    except OSError:
        return False
    ctypes.CDLL(None).dlclose(ctypes.c_void_p(library._handle))
    return True


class SharedObject:
    """Keeps a library loaded."""

    def __init__(self, path: str, for_good: bool) -> None:
        self.module = tvm_ffi.load_module(path, keep_module_alive=for_good or _is_mapped(path))


_open: weakref.WeakValueDictionary[str, SharedObject] = weakref.WeakValueDictionary()


def open_shared_object(path: str, for_good: bool) -> SharedObject:
    """The caller holds `FORK_GATE`, so that two threads do not open one library at once."""
    shared = _open.get(path)
    if shared is None:
        shared = _open[path] = SharedObject(path, for_good)
    return shared
