"""Installs a rival on first use, and runs its driver.

Environments go into the folder that SMC_RIVALS names, or else `smc-rivals` in the user's cache.
"""

import functools
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from benchmarks.harness import ROOT

_HERE = Path(__file__).parent


class Unavailable(Exception):
    """Its message says what to install."""


def _succeeds(*command: object, **variables: str) -> bool:
    words, named = list(map(str, command)), os.environ | variables
    found = shutil.which(words[0]) is not None
    return found and subprocess.run(words, env=named, stdout=sys.stderr).returncode == 0


@dataclass(frozen=True)
class Environment:
    name: str
    packages: tuple[str, ...]

    @property
    def folder(self) -> Path:
        root = os.environ.get("SMC_RIVALS") or platformdirs.user_cache_dir("smc-rivals")
        return Path(root, self.name).absolute()

    def prepare(self) -> None:
        marker, listed = self.folder / "installed", " ".join(self.packages)
        if not marker.exists() or marker.read_text() != listed:
            print(f"Preparing {listed} in {self.folder}", file=sys.stderr)
            self.install()
            marker.write_text(listed)

    def install(self) -> None:
        raise NotImplementedError

    def command(self, driver: str) -> list[str]:
        raise NotImplementedError


@dataclass(frozen=True)
class Python(Environment):
    versions: tuple[str, ...] = ("3.13", "3.12")  # that the packages have wheels for

    def install(self) -> None:
        own = "{}.{}".format(*sys.version_info)
        # PYENV_VERSION lets pyenv's shims run a version that is installed but not selected.
        if not any(
            _succeeds(
                sys.executable if version == own else f"python{version}",
                *("-m", "venv", "--clear", self.folder),
                PYENV_VERSION=version,
            )
            for version in self.versions
        ):
            raise Unavailable(f"put python{' or python'.join(self.versions)} on PATH")
        if not _succeeds(self.folder / "bin/pip", "install", "--quiet", *self.packages):
            raise Unavailable(f"pip could not install {' '.join(self.packages)}")

    def command(self, driver: str) -> list[str]:
        return [str(self.folder / "bin/python"), "-m", f"{__package__}.{driver}"]


@dataclass(frozen=True)
class R(Environment):
    """The user's own R if it has the `libraries`, and otherwise `packages` from conda-forge."""

    libraries: tuple[str, ...]

    def install(self) -> None:
        names = ", ".join(f'"{name}"' for name in self.libraries)
        if _succeeds("Rscript", "-e", f"quit(status = !all(c({names}) %in% .packages(TRUE)))"):
            self.folder.mkdir(parents=True, exist_ok=True)
            return
        create = ("create", "--quiet", "--yes", "--prefix", self.folder, "--channel", "conda-forge")
        if not _succeeds("micromamba", *create, *self.packages):
            raise Unavailable(f"install micromamba, or R and then install.packages(c({names}))")

    def command(self, driver: str) -> list[str]:
        return ["Rscript", str(_HERE / f"{driver}.R"), str(_HERE), str(self.folder)]


_JAX = Python("jax", ("jax==0.12.2", "blackjax==1.7.1", "scipy==1.18.1"))
_TMB = ("r-tmb=1.9.23", "r-rcppeigen", "r-jsonlite", "cxx-compiler", "make")
_STOCHVOL = ("r-stochvol=3.2.9", "r-coda", "r-jsonlite")
RIVALS: dict[str, Environment] = {
    "jax-tuned": _JAX,
    "blackjax": _JAX,
    "scipy": _JAX,
    "particles": Python("particles", ("particles==0.4",), ("3.12", "3.11")),  # it needs NumPy 1
    "statsmodels": Python("statsmodels", ("statsmodels==0.15.0",), ("3.13", "3.12", "3.11")),
    "pypomp": Python("pypomp", ("pypomp==1.2.0", "jax==0.12.2")),
    "tmb": R("tmb", _TMB, ("TMB", "RcppEigen", "jsonlite")),
    "stochvol": R("stochvol", _STOCHVOL, ("stochvol", "coda", "jsonlite")),
}


@functools.cache
def available(rival: str) -> bool:
    """Installs it if need be. If that cannot be done, says once what is missing."""
    try:
        RIVALS[rival].prepare()
    except Unavailable as cause:
        print(f"{rival} is left out: {cause}.", file=sys.stderr)
        return False
    return True


def run_rival(rival: str, **request: Any) -> dict[str, Any]:
    """The answer of a rival that is `available`. Its `seconds` are a median of warm calls."""
    environment = RIVALS[rival]
    variables = {"PATH": f"{environment.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    if rival == "statsmodels":  # its small matrices are slower on several threads
        variables["OPENBLAS_NUM_THREADS"] = "1"
    output = subprocess.check_output(
        environment.command(rival.replace("-", "_")),
        input=json.dumps(request, default=np.ndarray.tolist),
        text=True,
        cwd=ROOT,
        env=os.environ | variables,
    )
    return dict(json.loads(output.splitlines()[-1]))


def require_agreement(what: str, ours: float, theirs: float, tolerance: float) -> None:
    """Two times compare only if they are of the same work."""
    if not abs(ours - theirs) <= tolerance:
        sys.exit(f"{what} is {theirs:.10g}, but ours is {ours:.10g} ± {tolerance:.2g}.")


def require_same_estimate(what: str, ours: list[float], theirs: list[float]) -> None:
    """For runs of one method. Medians, since a filter's log-likelihood has a long lower tail."""
    spread = float(np.std(ours, ddof=1))
    require_agreement(what, float(np.median(ours)), float(np.median(theirs)), 4 * spread)
