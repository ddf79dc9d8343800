"""Computations that repeat others: over a grid of settings, over named requests, or over time."""

from smc_engine.studies.backtesting import backtest
from smc_engine.studies.batching import BatchResult, Failure, batch
from smc_engine.studies.parts import Budget, DividedPlan
from smc_engine.studies.request import StudyResult, study

__all__ = [
    "BatchResult",
    "Budget",
    "DividedPlan",
    "Failure",
    "StudyResult",
    "backtest",
    "batch",
    "study",
]
