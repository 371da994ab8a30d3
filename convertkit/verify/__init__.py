"""The converter's half of verification: it chooses inputs, and gets MXNet's outputs and tolerances.

`conversion.py` is the entry for `convert`, and `stored.py` for `convertkit verify`. The half that
compares is `runtime/verify/`, which travels with each bundle.
"""
