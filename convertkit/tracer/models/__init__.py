"""Gluon 2.0 blocks with GluonNLP's parameter names, arguments and results. Cards name them."""
