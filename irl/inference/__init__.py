"""`irl infer`: the weights of named features, from a log alone."""
