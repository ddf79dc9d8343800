"""What the model language costs: `python -m benchmarks.language DATA [PEERS]`.

DATA is the folder with the published models' data, and PEERS the one with the rivals' `run` script.
"""

import argparse
import itertools
import statistics
from pathlib import Path

from benchmarks.harness import Client, median_seconds, run_peer, serving
from benchmarks.published.cases import Case, load_case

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


def _measles(client: Client, case: Case, peers: Path, rounds: int) -> None:
    body, ours, theirs = case.request | {"method": "bootstrap", "N": _PARTICLES}, [], []
    for _ in range(rounds):
        ours.append(client.seconds("filter", body, 3))
        theirs.append(run_peer(peers, "pypomp", "measles", _PARTICLES, 3)["median_s"])
    own, rival = statistics.median(ours), statistics.median(theirs)
    print(
        f"measles, N = {_PARTICLES:,}, HTTP: {own:.2f} s; pypomp {rival:.2f} s = {rival / own:.2f}×"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("peers", type=Path, nargs="?")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with serving() as server:
        client = Client(server)
        for name in (*_USUAL, "linear80"):
            added = _added_seconds(
                client, load_case(arguments.data, name), 51 if name in _USUAL else 5
            )
            print(f"{name}, never seen before: adds {1000 * added:.1f} ms", flush=True)
        if arguments.peers:
            _measles(
                client, load_case(arguments.data, "measles"), arguments.peers, arguments.rounds
            )


if __name__ == "__main__":
    main()
