"""Policy optimizers. None knows where its reward comes from."""
