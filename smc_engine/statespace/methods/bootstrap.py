"""The bootstrap filter (Gordon, Salmond and Smith 1993): the step as it is written."""

from dataclasses import dataclass

from smc_engine.statespace.methods.method import Method


@dataclass(frozen=True)
class Bootstrap(Method):
    name = "bootstrap"
