"""Stored runs: their folder, their formats, and loading them."""
