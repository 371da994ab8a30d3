"""Walks a graph: runs the converter of each node, and says why some cannot be converted."""
