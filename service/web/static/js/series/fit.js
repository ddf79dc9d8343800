// The card of a fit.

import { card, multiples, table } from "../card.js";
import { FROM_ZERO, centres, chart } from "../chart.js";
import { element } from "../dom.js";
import { range, rounded, whole, withError } from "../numbers.js";

const BINS = 30;
const TAIL = 0.005; // left out at each end, so that a heavy tail does not squash the rest

function posteriorChart(name, draws) {
  const sorted = draws.filter((draw) => draw != null).sort((one, other) => one - other);
  const cut = Math.floor(TAIL * sorted.length);
  const [low, high] = [sorted[cut], sorted.at(-1 - cut)];
  if (!(high > low)) return null;
  const width = (high - low) / BINS;
  const density = Array(BINS).fill(0);
  for (const draw of sorted.filter((value) => value >= low && value <= high)) {
    density[Math.min(BINS - 1, Math.floor((draw - low) / width))] += 1 / (sorted.length * width);
  }
  const places = centres(range(BINS + 1).map((i) => low + i * width));
  const scales = { x: { time: false, range: [low, high] }, ...FROM_ZERO };
  return chart(
    name,
    { places },
    [{ kind: "bins", name: "density", color: "blue", values: density }],
    {
      height: 130,
      scales,
    },
  );
}

export function fitCard(run) {
  const { result } = run;
  const parameters = Object.entries(result.parameters);
  const total = (name, estimate) => {
    const text = `${name} ${withError(estimate).join(" ").trim()}, from ${whole(result.n_observed)} observations.`;
    return element("p", { className: "hint" }, text);
  };
  if (result.method === "mle") {
    const rows = parameters.map(([name, { value, sd }]) => [name, rounded(value, 4), rounded(sd)]);
    const estimates = table(["Parameter", "Estimate", "sd"], rows);
    return card(
      "Maximum likelihood",
      run,
      estimates,
      total("Log-likelihood", result.log_likelihood),
    );
  }
  const rows = parameters.map(([name, { mean, se, sd, quantiles }]) => [
    name,
    withError({ value: mean, se }).join(" "),
    rounded(sd),
    ...[0.05, 0.5, 0.95].map((level) => rounded(quantiles[level])),
  ]);
  return card(
    "Posterior",
    run,
    multiples(Object.entries(result.draws).map(([name, draws]) => posteriorChart(name, draws))),
    table(["Parameter", "Mean ± Monte Carlo error", "sd", "5%", "Median", "95%"], rows),
    total("Log evidence", result.log_evidence),
  );
}
