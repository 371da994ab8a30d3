"""MXNet's file formats, read with plain Python and NumPy."""
