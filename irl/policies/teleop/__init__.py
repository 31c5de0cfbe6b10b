"""A person plays an env in a window, alone or by taking over from a policy. It needs pygame."""
