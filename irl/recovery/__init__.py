"""Is the learned reward the true one?"""
