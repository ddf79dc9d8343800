"""Estimates from the kernels' sums. Each array has a row for each run; undefined is NaN."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from smc_engine.caching import cached_property
from smc_engine.kernels import weighted_sums as entry
from smc_engine.results import Array


def _derived(compute: Callable[["Sums"], Array]) -> "cached_property[Array]":
    # A run without a hit divides 0 by 0, and a huge Z overflows: both have a meaning here.
    return cached_property(np.errstate(all="ignore")(compute))


@dataclass(frozen=True)
class Sums:
    records: Array
    count: int
    quantities: int
    plain: bool  # divide by N, and not by the sum of the weights

    def _header(self, name: int) -> Array:
        return self.records[:, name]

    def _moment(self, name: int) -> Array:
        end = entry.HEADER + entry.MOMENTS * self.quantities
        return self.records[:, entry.HEADER + name : end : entry.MOMENTS]

    @property
    def hits(self) -> Array:
        return self._header(entry.HITS)

    @property
    def log_peak(self) -> Array:
        return self._header(entry.LOG_PEAK)

    @_derived
    def log_z(self) -> Array:
        return self.log_peak + np.log(self._header(entry.W) / self.count)

    @_derived
    def z(self) -> Array:
        return np.exp(self.log_z)

    @_derived
    def ess(self) -> Array:
        ess = self._header(entry.W) ** 2 / self._header(entry.WW)
        # Equal weights, up to rounding, and no weights at all, give the number of hits.
        return np.where(ess < self.hits * (1 - 1e-13), ess, self.hits)

    @_derived
    def log_z_se(self) -> Array:
        """Also the standard error of Z, relative to Z."""
        return np.sqrt((self.count / self.ess - 1) / (self.count - 1))

    @_derived
    def _offset(self) -> Array:
        return self._moment(entry.WD) / self._header(entry.W)[:, None]

    @_derived
    def normalized_mean(self) -> Array:
        return self._moment(entry.CENTRE) + self._offset

    @_derived
    def sd(self) -> Array:
        squares = self._moment(entry.WDD) / self._header(entry.W)[:, None]
        return np.sqrt(np.maximum(squares - self._offset**2, 0))

    def _root_of_squares(self, shift: Array) -> Array:
        """√Σ w² (d + shift)², over Σw."""
        linear = 2 * self._moment(entry.WWD) + shift * self._header(entry.WW)[:, None]
        squares = np.maximum(self._moment(entry.WWDD) + shift * linear, 0)
        return np.sqrt(squares) / self._header(entry.W)[:, None]

    @_derived
    def normalized_se(self) -> Array:
        """By the delta method. One hit shows no spread, and so gives no error."""
        return np.where(self.hits[:, None] > 1, self._root_of_squares(-self._offset), np.nan)

    @_derived
    def largest_term(self) -> Array:
        """The most that one sample adds to the error of the self-normalized mean."""
        return self._moment(entry.LARGEST_TERM) / self._header(entry.W)[:, None]

    def _as_estimated(self, normalized: Array) -> Array:
        if not self.plain:
            return normalized
        return np.where(self.hits[:, None] > 0, normalized * self.z[:, None], 0.0)

    @_derived
    def mean(self) -> Array:
        return self._as_estimated(self.normalized_mean)

    @_derived
    def se(self) -> Array:
        if not self.plain:
            return self.normalized_se
        squares = self.count * self._root_of_squares(self._moment(entry.CENTRE)) ** 2
        variance = np.maximum(squares - self.normalized_mean**2, 0) / (self.count - 1)
        return self._as_estimated(np.sqrt(variance))

    @_derived
    def cell_masses(self) -> Array:
        cells = self.records[:, entry.HEADER + entry.MOMENTS * self.quantities :]
        return self._as_estimated(cells / self._header(entry.W)[:, None])
