"""Estimates a model's parameters from a series."""

from smc_engine.fitting.request import METHODS, Fit, fit

__all__ = ["METHODS", "Fit", "fit"]
