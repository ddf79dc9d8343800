"""The engine inside other programs: worker processes, green threads and containers."""

import io
import multiprocessing
import os
import pickle
import subprocess
import sys
import textwrap
import threading
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import smc_engine
from smc_engine import LimitError, ModelError, SmcError
from smc_engine.runtime import cores, helpers

NILE = {
    "model": "local-level",
    "theta": [38, 123, 1100],
    "series": "nile",
    "method": "bootstrap",
    "seed": 1,
}
NORMAL = {"family": "normal", "mean": 0, "sd": 1}
DENSITIES = {"target": {"log_density": "-x^2"}, "proposal": NORMAL}
CALLS = {
    "particle_filter": NILE | {"quantiles": [0.5], "horizon": 2, "checkpoint": True},
    "smooth": NILE | {"N": 500, "paths": 2},
    "simulate": {"model": "local-level", "theta": [38, 123, 1100], "T": 5},
    "resample": {"weights": [1, 2, 3]},
    "fit": {"model": ["m ~ normal(0, 1)", "y[t] ~ normal(m, 1)"], "series": [1, 2], "ess": 200},
    "importance_sampling": DENSITIES | {"N": 1000, "histogram": {}, "samples": True},
    "normalizing_constant": DENSITIES,
    "study": {"task": "normalizing-constant", "request": DENSITIES | {"N": 100}},
}


def run_program(text):
    """What a program prints. Its `likelihood()` is enough work to share between threads."""
    start = f"""
        def likelihood():
            import smc_engine
            return smc_engine.particle_filter(**{NILE}).log_likelihood.value
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(start) + textwrap.dedent(text)],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"SMC_THREADS": "2"},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return [float(word) for word in done.stdout.split()]


@pytest.fixture(scope="module")
def expected():
    return smc_engine.particle_filter(**NILE).log_likelihood.value


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("start", ["spawn", "fork"] if hasattr(os, "fork") else ["spawn"])
def test_functions_results_and_errors_pass_between_processes(start, threads):
    threads(2)
    calls = [(getattr(smc_engine, name), fields | {"seed": 1}) for name, fields in CALLS.items()]
    here = [function(**fields) for function, fields in calls]  # so there are helpers at the fork
    with multiprocessing.get_context(start).Pool(1) as pool:
        for (function, fields), result in zip(calls, here, strict=True):
            np.testing.assert_equal(
                asdict(pool.apply_async(function, (), fields).get(60)), asdict(result)
            )
        with pytest.raises(ModelError) as caught:
            pool.apply_async(smc_engine.simulate, [["a = 1", "y[t] ~ nomral(a, 1)"]]).get(60)
    assert (caught.value.code, caught.value.line) == ("invalid_model", 2)


@pytest.mark.parametrize("kind", [SmcError, ModelError, LimitError])
def test_a_pickled_error_keeps_its_fields(kind):
    error = pickle.loads(pickle.dumps(kind("Why.", code="cause", line=2, step=3)))
    assert (type(error), str(error)) == (kind, "Why.")
    assert vars(error) == {"detail": "Why.", "code": "cause", "line": 2, "step": 3}


def test_a_parsed_model_can_be_pickled():
    model = smc_engine.parse_model("x[0] ~ normal(0, 1)\nx[t] ~ normal(x[t-1], 1)")
    assert pickle.loads(pickle.dumps(model)).lines == model.lines


@pytest.mark.parametrize("before_patching", ["pass", "import smc_engine"])
def test_green_threads_do_not_hang(before_patching, expected):
    program = f"""
        import warnings
        warnings.filterwarnings("ignore", "Monkey-patching")
        {before_patching}
        import gevent.monkey
        gevent.monkey.patch_all()
        print(*(job.get() for job in [gevent.spawn(likelihood) for _ in range(2)]))
    """
    assert run_program(program) == [expected] * 2


def test_a_thread_may_outlive_the_main_one(expected):
    program = """
        import threading, smc_engine
        def later():
            threading.main_thread().join()
            print(likelihood())
        threading.Thread(target=later).start()
    """
    assert run_program(program) == [expected]


def test_the_work_is_done_when_no_thread_can_start(monkeypatch, threads, expected):
    refused = []

    def refuse(thread):
        refused.append(thread)
        raise RuntimeError("can't start new thread")

    threads(3)
    monkeypatch.setattr(helpers, "_threads", [])
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert smc_engine.particle_filter(**NILE).log_likelihood.value == expected
    assert refused


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_the_default_number_of_threads_follows_a_containers_quota(monkeypatch, files, count):
    texts = {f"/sys/fs/cgroup/{name}": text for name, text in files.items()}
    with monkeypatch.context() as patch:
        patch.delenv("SMC_THREADS", raising=False)
        patch.setattr(cores, "_threads", 0)
        patch.setattr(os, "cpu_count", lambda: 64)
        patch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
        patch.setattr(os.path, "exists", texts.__contains__)
        patch.setattr("builtins.open", lambda path: io.StringIO(texts[path]))
        found = smc_engine.get_threads()
    assert found == count
