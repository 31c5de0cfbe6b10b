"""Stable-Baselines3 models as experts, read without Stable-Baselines3."""
