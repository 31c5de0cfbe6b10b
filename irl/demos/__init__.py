"""Demonstrations: in memory, on disk, and as rows to learn from."""
