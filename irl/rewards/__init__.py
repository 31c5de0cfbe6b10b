"""Learned rewards. None knows who optimizes it."""
