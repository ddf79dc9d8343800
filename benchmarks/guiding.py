"""What guiding gains and costs, through HTTP: `python -m benchmarks.guiding`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Client, serving
from benchmarks.peers import error_seconds
from benchmarks.series import add_data_option, find_case
from smc_engine import simulate
from tests.oracles import VOLATILITY

_REPORTS: dict[str, dict[str, Any]] = {"states": {}, "likelihood": {"report": []}}


def _returns(steps: int, seed: int) -> list[float]:
    return list(map(float, simulate(theta=VOLATILITY, T=steps, seed=seed).series["y"]))


def costs(client: Client) -> None:
    """Each ratio is a mean over several series, since going back happens on some."""
    for steps, count in (500, 10), (5000, 3):
        for name, options in _REPORTS.items():
            bodies = [
                {"theta": VOLATILITY, "series": _returns(steps, seed), "seed": 1} | options
                for seed in range(count)
            ]
            times = [
                [client.seconds("filter", body | {"method": m}) for m in ("auto", "bootstrap")]
                for body in bodies
            ]
            auto, plain = np.mean(times, axis=0)
            print(
                f"Easy data, T = {steps:,}, {name}: {1e3 * auto:.1f} ms, {auto / plain:.2f}× bootstrap",
                flush=True,
            )


def growth() -> None:
    for steps in 2000, 20_000, 200_000:
        series = np.array(_returns(steps, 1))
        series[250::2000] = -22.9
        with serving() as server:
            before = server.status("VmHWM")
            body: dict[str, Any] = {"theta": VOLATILITY, "series": series.tolist()}
            seconds = Client(server).seconds("filter", body, 1)
            added = (server.status("VmHWM") - before) / 1e3
        print(
            f"A crash every 2,000 of {steps:,} steps: {seconds:.2f} s, {added:.0f} MB", flush=True
        )


def gains(client: Client, data: Path | None) -> None:
    """Errors are from the published answer or, without one, from a run of 100,000 particles."""
    for name in "thalamic", "three_rates":
        case = find_case(data, name)
        body = case.request | _REPORTS["likelihood"]
        exact = case.answer
        if not data:
            exact = client.post("filter", body | {"N": 100_000, "seed": 99})["log_likelihood"][
                "value"
            ]
        ours, plain = (
            error_seconds(client, body | {"method": m}, exact, 30) for m in ("auto", "bootstrap")
        )
        print(f"{name}: {plain / ours:,.0f}× the bootstrap filter's accuracy per second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    data = parser.parse_args().data
    with serving() as server:
        costs(client := Client(server))
        gains(client, data)
    growth()


if __name__ == "__main__":
    main()
