"""Files and the terminal: atomic outputs, saved state, and reading what others wrote without running it."""
