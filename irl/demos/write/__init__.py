"""Writing demos."""
