"""The ways to learn from demos. Each says what its agent is to maximize, and none knows which agent."""
