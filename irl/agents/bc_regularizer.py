"""Moved to irl.cloning.prior."""

from irl.cloning.prior import BCRegularizer as BCRegularizer
