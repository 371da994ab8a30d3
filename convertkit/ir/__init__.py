"""The tensor language that converters write and passes rewrite. It knows nothing of TVM."""
