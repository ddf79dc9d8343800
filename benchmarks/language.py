"""What a new model's text costs, and measles beside pypomp: `python -m benchmarks.language`."""

import argparse
import itertools
import statistics

from benchmarks.harness import Client, median_seconds, serving
from benchmarks.published.cases import Case
from benchmarks.rivals.running import available, require_same_estimate, run_rival
from benchmarks.series import add_data_option, find_case

_PARTICLES = 5000
_USUAL = ("van_drivers", "three_rates", "consett", "measles")


def _added_seconds(client: Client, case: Case, repeats: int) -> float:
    """What a request of one row takes longer when its model's text is new."""
    series = {name: column[:1] for name, column in case.series.items()}
    request, counter = case.request | {"series": series, "N": 100}, itertools.count(1)

    def send(mark: int) -> None:
        client.post("filter", request | {"model": f"{case.model}\n# {mark}", "method": "bootstrap"})

    return median_seconds(lambda: send(next(counter)), repeats) - median_seconds(
        lambda: send(0), repeats
    )


def _measles(client: Client, case: Case, rounds: int) -> None:
    body, ours, theirs = case.request | {"method": "bootstrap", "N": _PARTICLES}, [], []
    estimates = [
        client.post("filter", body | {"seed": seed})["log_likelihood"]["value"] for seed in range(8)
    ]
    for _ in range(rounds):
        ours.append(client.seconds("filter", body, 3))
        answer = run_rival("pypomp", N=_PARTICLES, series=case.series, theta=case.theta, repeats=3)
        require_same_estimate("pypomp's log-likelihood", estimates, answer["estimates"])
        theirs.append(answer["seconds"])
    own, rival = statistics.median(ours), statistics.median(theirs)
    print(
        f"measles, N = {_PARTICLES:,}, HTTP: {own:.2f} s; pypomp {rival:.2f} s = {rival / own:.2f}×"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with serving() as server:
        client = Client(server)
        for name in (*_USUAL, "linear80"):
            added = _added_seconds(
                client, find_case(arguments.data, name), 51 if name in _USUAL else 5
            )
            print(f"{name}, never seen before: adds {1000 * added:.1f} ms", flush=True)
        if available("pypomp"):
            _measles(client, find_case(arguments.data, "measles"), arguments.rounds)


if __name__ == "__main__":
    main()
