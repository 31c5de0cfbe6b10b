"""The second stage: from a file's own keys to episodes."""
