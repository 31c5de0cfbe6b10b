"""Building environments and stepping them."""
