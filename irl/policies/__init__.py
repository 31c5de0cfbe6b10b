"""Policies as users hold them: trained, planning, scripted, or Stable-Baselines3's."""
