"""A reward for reuse, fitted to ranked behaviour and apart from any discriminator."""
