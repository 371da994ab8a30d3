"""Operators that summarise an array along some of its axes."""
