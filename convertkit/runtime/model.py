"""A loaded bundle."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from . import host, inputs, pickling
from .cpu.levels import runnable
from .cpu.library import CpuLibrary
from .cpu.threads import thread_count
from .cuda.driver import gpu_obstacle
from .cuda.library import CudaLibrary
from .errors import BadInput, Unavailable
from .format.manifest import LIBRARY, damage, read_stored_manifest, upgrade
from .format.schema import Level, Platform
from .generation import decoding, results
from .library import Library
from .text import Text, predicting
from .verify import checking, levels
from .verify.reference import read_reference

_MOST_REPLICAS = 1024


def why_cannot_run(target: Platform, device: int = 0) -> str | None:
    """Why this machine cannot run code for the target, or None if it can."""
    if (reason := host.cpu_obstacle(target)) or target["device"] == "cpu":
        return reason
    return gpu_obstacle(target, device)


class Model:
    """A loaded bundle. Call it with arrays, in order or by name. Threads may share it.

    `manifest` is the bundle's as it is stored. The runtime itself reads `upgraded_manifest`.

    `level` names the code that runs, if the bundle has several levels. It is the highest that this
    CPU has and CONVERTKIT_CPU_LEVEL allows, unless verification asks for another.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        threads: int | None = None,
        replicas: int = 1,
        check: bool = True,
        device: int = 0,
        *,
        level: str | None = None,
    ) -> None:
        self.folder = Path(folder).expanduser()
        self._absolute_folder = str(self.folder.absolute())  # the working folder may change
        self._options = {
            "threads": threads,
            "replicas": replicas,
            "check": check,
            "device": device,
            "level": level,
        }
        self.manifest = read_stored_manifest(self.folder)
        self.upgraded_manifest = manifest = upgrade(self.manifest, self.folder)
        # Damaged code could crash the process. `Text` and `Library` check the files they read.
        code = [name for name in manifest["checksums"] if name == LIBRARY or ".so" in name]
        if problems := damage(self.folder, manifest, code):
            raise BadInput(f"the bundle is damaged: {problems[0]}")
        device = host.whole_number("device", device, 0)
        if reason := why_cannot_run(manifest["target"], device):
            raise Unavailable(f"{self.folder} cannot run here: {reason}")
        self.text = Text(self.folder, manifest)
        chosen = self._choose_level(level)
        self.level = chosen["name"] if chosen else None
        self._inputs = inputs.InputChecker(manifest)
        self.library = self._open_library(threads, replicas, device, chosen)
        if check and levels.awaits_check(manifest["verification"], self.level):
            self._check()

    def __reduce__(self) -> tuple[Any, ...]:
        """The options go as they were given, so a worker picks its own threads and level."""
        digest = self.manifest["digest"]
        return pickling.reduce(type(self), self._absolute_folder, digest, self._options)

    def _open_library(
        self, threads: int | None, replicas: int, device: int, level: Level | None
    ) -> Library:
        replicas = host.whole_number("replicas", replicas, 1, _MOST_REPLICAS)
        threads = thread_count(threads, replicas)
        if self.upgraded_manifest["target"]["device"] == "cuda":
            if replicas > 1:
                raise BadInput(
                    f"replicas={replicas} is for CPU bundles: a GPU runs one call at a time. "
                    "Leave it out, and batch the inputs instead."
                )
            return CudaLibrary(self.folder, self.upgraded_manifest, threads, device)
        if device:
            raise BadInput(
                f"device={device} selects a GPU, and {self.folder} is built for the CPU. "
                "Leave it out, or convert the model with --target cuda."
            )
        return CpuLibrary(self.folder, self.upgraded_manifest, threads, replicas, level)

    def _choose_level(self, name: str | None) -> Level | None:
        offered = [x for x in runnable(self.upgraded_manifest) if name in (None, x["name"])]
        if name and not offered:
            raise Unavailable(f"{self.folder} has no level '{name}' that can run here")
        return offered[-1] if offered else None

    def _check(self) -> None:
        """Runs the stored reference. The result is not saved, since the files may be read-only."""
        if cases := read_reference(self.folder, self.upgraded_manifest):
            try:
                result = levels.check(self, cases)
            except checking.Mismatch as mismatch:
                message = f"{self.folder} is wrong on this machine: {mismatch}"
                raise checking.Mismatch(message, mismatch.verification) from None
            merged = levels.merged(self.manifest["verification"], result)
            self.manifest["verification"] = self.upgraded_manifest["verification"] = merged

    def __call__(self, /, *arrays: Any, **arrays_by_name: Any) -> tuple[np.ndarray, ...]:
        values = self._inputs.checked(arrays, arrays_by_name)
        if generation := self.upgraded_manifest.get("generation"):
            return (decoding.teacher_forced(self.library, generation, values),)
        return tuple(self.library.run(values))

    def dlpack(self, /, *arrays: Any, **arrays_by_name: Any) -> tuple[Any, ...]:
        """Like a call, but the results stay on the device, as DLPack tensors."""
        if "generation" in self.upgraded_manifest:
            raise BadInput("a bundle with the generate head gives NumPy arrays only")
        return tuple(self.library.run_on_device(self._inputs.checked(arrays, arrays_by_name)))

    def _run_batch(
        self, arrays: dict[str, np.ndarray], recurs: bool, skips: bool
    ) -> list[np.ndarray]:
        values = self._inputs.checked((), arrays)
        return self.library.run_skipping(values) if skips else self.library.run(values, recurs)

    def predict(
        self,
        texts: Any,
        pairs: Any = None,
        batch_size: int = 32,
        *,
        truncate: bool = False,
        **options: Any,
    ) -> Any:
        """A dict for one text, or a list of them for a list. The head decides the keys.

        A text is a string, or a dict with "text" and perhaps "pair". A pair is a second sentence,
        or a question's passage. No batch has more than `batch_size` texts. `options` are those of
        `generate`.
        """
        runner = predicting.Runner(self._run_batch, self.generate, self.library.threads)
        return predicting.predict(self.text, runner, texts, pairs, batch_size, truncate, options)

    def generate(self, text: Any, *, truncate: bool = False, **options: Any) -> Any:
        """Text gives text, token ids give token ids, and a list of either gives a list.

        The options are Transformers', or GluonNLP's for its translation models. A decoder-only
        model's result starts with its prompt. With num_return_sequences above 1, each text gives
        a list of that many.
        """
        return results.generate(self.text, self.library, text, truncate, options)

    def stream(self, text: str, *, truncate: bool = False, **options: Any) -> Iterator[str]:
        """Yields the text of `generate` in pieces. Beam search yields it whole, at the end."""
        return results.stream(self.text, self.library, text, truncate, options)
