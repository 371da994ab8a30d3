"""The passes that give convolutions their own kernels, in the order of `LAYER_PASSES`."""
