"""Operators that create, rearrange, index and sort arrays."""
