"""The third stage: what is wrong with demos, found before it costs a training run."""
