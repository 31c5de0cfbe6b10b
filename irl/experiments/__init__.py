"""Whole jobs, one function for each command."""
