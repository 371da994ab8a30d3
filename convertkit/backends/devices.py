"""Finds the backend of a target."""

from __future__ import annotations

from convertkit.backends.cpu import CpuBackend
from convertkit.backends.cuda import CudaBackend
from convertkit.codegen.backend import Backend
from convertkit.config.targets import Profile


def backend_for(profile: Profile, precision: str, decoding: bool = False) -> Backend:
    if profile.device == "cuda":
        return CudaBackend(profile, precision)
    return CpuBackend(profile, precision, decoding)
