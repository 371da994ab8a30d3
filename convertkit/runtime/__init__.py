"""Loads and runs bundles, with only numpy and apache-tvm-ffi.

Every bundle carries a copy of this package under another name, so its imports are all relative.
"""
