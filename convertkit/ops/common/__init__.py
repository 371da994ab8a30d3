"""Helpers that several families of operators share. Nothing here registers a converter."""
