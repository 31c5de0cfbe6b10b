"""The one loop, and the function that builds a run."""
