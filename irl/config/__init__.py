"""Every setting, its default and its help. Free of torch, so that help answers at once."""
