"""Quantisation, and single operators on int8 and uint8 data."""
