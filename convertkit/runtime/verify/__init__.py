"""Holds a loaded bundle to reference outputs. It needs neither MXNet nor the compiler."""
