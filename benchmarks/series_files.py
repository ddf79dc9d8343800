"""Synthetic price files of any length, for timing POST /v1/series.

Run as `python benchmarks/series_files.py ROWS [plain|broker|nordic] > prices.csv`.
"""

import sys

import numpy as np


def price_file(rows: int, layout: str = "plain") -> bytes:
    """A close for each minute: alone, among a broker's six columns, or in Nordic spelling."""
    steps = np.random.default_rng(0).normal(0, 0.0005, rows)
    closes = [f"{close:.2f}" for close in 2000 * np.exp(np.cumsum(steps))]
    times = np.datetime_as_string(np.datetime64("2020-01-01T00:00:00") + 60 * np.arange(rows))
    pairs = list(zip(times.tolist(), closes, strict=True))
    if layout == "plain":
        lines = ["Date,Close", *(f"{time},{close}" for time, close in pairs)]
    elif layout == "broker":
        lines = ["Date,Open,High,Low,Close,Volume"]
        lines += [f"{time},{close},{close},{close},{close},120400" for time, close in pairs]
    elif layout == "nordic":
        lines = ["sep=;", "Datum;Stängningskurs;"]
        lines += [
            f"{time[8:10]}.{time[5:7]}.{time[:4]} {time[11:16]};{close.replace('.', ',')} kr;"
            for time, close in reversed(pairs)
        ]
    else:
        raise ValueError(f"Unknown layout {layout!r}: use plain, broker or nordic.")
    return "\n".join([*lines, ""]).encode()


if __name__ == "__main__":
    sys.stdout.buffer.write(price_file(int(sys.argv[1]), *sys.argv[2:3]))
