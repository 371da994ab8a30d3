"""Generating text: the options, the searches, and the driver of the compiled decoder."""
