"""Batches and backtests: their speed, two workers against one, and kills in the middle of a batch.

Run as `python -m benchmarks.spreading [speed] [workers] [kills]`; all three by default.
"""

import argparse
import json
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import smc_engine
from benchmarks.deployment import Api, Worker, postgres, until, volatility, working
from benchmarks.harness import serving

_MODELS = ("garch", "stochastic-volatility")


def returns(model: str, steps: int, seed: int) -> list[float]:
    theta = smc_engine.built_in_example(model)["theta"]
    return list(smc_engine.simulate(model, theta, T=steps, seed=seed).series["y"].tolist())


def fits(model: str, count: int) -> dict[str, Any]:
    each = {f"series {k}": {"series": returns(model, 1000, k)} for k in range(count)}
    return {"task": "fit", "request": {"model": model, "method": "mle"}, "each": each, "seed": 1}


def filters(count: int, particles: int = 45_000) -> dict[str, Any]:
    """Each takes about 0.3 s, which makes it a share of its own."""
    request = volatility(particles, method="bootstrap")
    return {"task": "filter", "request": request, "each": {str(k): {} for k in range(count)}}


def logged(logs: Iterable[Path], message: str, job: str) -> Counter[int]:
    """How often these logs have `message` for each of a job's shares."""
    whole = (line for log in logs for line in log.read_text().splitlines() if line.endswith("}"))
    entries = (json.loads(line) for line in whole if job in line)
    return Counter(entry["share"] for entry in entries if entry["message"] == message)


@dataclass(frozen=True)
class Survival:
    shares: int
    kills: int
    cut_short: int  # runs of a share that a kill ended
    finished_twice: int
    progress_fell: bool
    differs: bool  # from the direct answer


def kill_during(
    api: Api,
    body: dict[str, Any],
    new_worker: Callable[[], AbstractContextManager[Worker]],
    workers: int,
    kills: int,
    other_logs: Iterable[Path] = (),
    afterwards: Callable[[], object] = lambda: None,
) -> Survival:
    """Each victim has finished a share, and is in the middle of another. All but the last are replaced."""
    chance, progress = random.Random(0), [0.0]
    with ExitStack() as stack:
        live = [stack.enter_context(new_worker()) for _ in range(workers)]
        logs = [*other_logs, *(worker.log for worker in live)]
        until(lambda: all(worker.count("jobs are ready") for worker in live))
        job = api.submit(body, "batch")

        def is_midway(worker: Worker) -> bool:
            progress.append(api.job(job)["progress"])
            ended = logged([worker.log], "share ended", job)
            return bool(ended and logged([worker.log], "share started", job) - ended)

        for left in reversed(range(kills)):
            victim = live.pop(0)
            until(partial(is_midway, victim))
            time.sleep(chance.uniform(0, 0.3) if left else 0)
            victim.process.kill()
            if left:
                live.append(stack.enter_context(new_worker()))
                logs.append(live[-1].log)
        afterwards()
        differs = api.differs(job, body, "batch")
        started, ended = (logged(logs, f"share {what}", job) for what in ("started", "ended"))
    twice, fell = sum(count > 1 for count in ended.values()), progress != sorted(progress)
    return Survival(len(started), kills, started.total() - ended.total(), twice, fell, differs)


def _kills(kills: int) -> bool:
    with postgres() as database:
        shared = {
            "threads": 1,
            "worker_timeout_seconds": 2,
            "database_url": database.new_database(),
        }
        with serving(run_jobs=False, **shared | {"threads": 2}) as server, Api(server) as api:
            until(lambda: api.metric("smc_database_up"))
            found = kill_during(api, filters(20 * kills), partial(working, **shared), 2, kills)
    print(f"Workers killed during one batch, on PostgreSQL: {found}", flush=True)
    return not (found.differs or found.finished_twice or found.progress_fell)


def _job_seconds(api: Api, body: dict[str, Any]) -> float:
    started = time.perf_counter()
    job = api.submit(body, "batch")
    while not (status := api.job(job))["finished_at"]:
        time.sleep(0.1)  # asking more often would take time from the workers
    assert status["status"] == "succeeded", status
    return time.perf_counter() - started


def _workers(count: int) -> bool:
    bodies = {f"{count} filters": filters(count)}
    bodies[f"{2 * count} volatility fits"] = fits("stochastic-volatility", 2 * count)
    seconds: dict[str, list[float]] = {name: [] for name in bodies}
    with postgres() as database, ExitStack() as stack:
        shared = {"threads": 1, "database_url": database.new_database()}
        api = stack.enter_context(Api(stack.enter_context(serving(run_jobs=False, **shared))))
        for _ in range(2):
            until(partial(stack.enter_context(working(**shared)).count, "jobs are ready"))
            until(lambda: api.metric("smc_database_up"))
            _job_seconds(api, fits("stochastic-volatility", 8))  # not timed
            for name, body in bodies.items():
                seconds[name].append(_job_seconds(api, body))
    for name, (one, two) in seconds.items():
        print(
            f"{name}: {one:.1f} s on one worker, {two:.1f} s on two: {one / two:.2f}×", flush=True
        )
    return all(one >= 1.8 * two for one, two in seconds.values())


def _speed(count: int, days: int) -> bool:
    passed = True
    with serving() as server, Api(server) as api:
        for model in _MODELS:
            backtest: dict[str, Any] = {
                "model": model,
                "series": returns(model, 1000 + days, 1),
                "method": "mle",
            }
            backtest |= {"first": 1000, "window": 1000, "refit_every": 20, "seed": 1}
            for title, task, body in (
                (f"{days:,} forecast days", "backtest", backtest),
                (f"{count} fits of 1,000 days", "batch", fits(model, count)),
            ):
                started = time.perf_counter()
                answer = api.post(f"/v1/{task}", json=body).raise_for_status().json()
                seconds = time.perf_counter() - started
                codes = [problem["code"] for problem in answer["diagnostics"]["problems"]]
                print(f"{model}, {title}: {seconds:.1f} s {codes or ''}", flush=True)
                passed &= seconds < 10 and not answer.get("failed")
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="speed|workers|kills")
    parser.add_argument("--series", type=int, default=50)
    parser.add_argument("--days", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=10)
    given = parser.parse_args()
    checks = {
        "speed": partial(_speed, given.series, given.days),
        "workers": partial(_workers, given.series),
        "kills": partial(_kills, given.kills),
    }
    if unknown := set(given.checks) - set(checks):
        parser.error(f"There is no check called {', '.join(unknown)}.")
    passed = [checks[name]() for name in given.checks or checks]
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
