"""Storage and sampling of transitions."""
