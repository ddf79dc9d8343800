"""Studies: one computation repeated over a grid of settings, to show its bias and variance."""

from smc_engine.studies.request import StudyResult, study

__all__ = ["StudyResult", "study"]
