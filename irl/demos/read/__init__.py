"""One reader for each kind of container. Each gives a `Source`, and leaves its meaning to `assemble`."""
