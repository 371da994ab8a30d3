"""Runs bundles on the CPU: levels of instruction set, threads and replicas."""
