"""The `_sg_onednn_*` and `_sg_mkldnn_*` operators, each of which fuses several layers."""
