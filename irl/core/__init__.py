"""The types that the other packages share, saved state, and the step compiler."""
