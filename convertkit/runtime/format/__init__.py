"""What a bundle stores: its manifest and weights, and the upgrade of older formats."""
