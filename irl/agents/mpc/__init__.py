"""Model-predictive control in a learned model, alone or advised by SAC."""
