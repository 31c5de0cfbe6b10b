"""The one loop, and the recipes that fill it."""
