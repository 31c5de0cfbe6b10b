"""Encoders of images that are learned from demos alone, before a run."""
