"""Runs bundles on an NVIDIA GPU: the driver, device memory and CUDA graphs."""
