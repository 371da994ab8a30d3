"""From a source to functions over tensors: its inputs, its audit, and its decoder."""
