"""Reward networks, their objectives, and their files."""
