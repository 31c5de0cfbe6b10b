"""Behavioural cloning (Pomerleau, 1989): as the start and the prior of other methods, and on its own."""
