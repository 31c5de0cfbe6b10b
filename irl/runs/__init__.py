"""A run on disk: its set-up, its folder, and the monitor that evaluates, logs and saves it."""
