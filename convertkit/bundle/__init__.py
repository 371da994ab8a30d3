"""Bundles: writing one safely, and verifying it against MXNet."""
