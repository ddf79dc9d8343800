// The card of an importance sample.

import { card, tiles } from "../card.js";
import { FROM_ZERO, centres, chart, cssColor } from "../chart.js";
import { rounded, whole, withError } from "../numbers.js";

const height = () => Math.min(440, Math.round(0.6 * innerWidth));
const fixed = (edges) => ({ time: false, range: [edges[0], edges.at(-1)] });

function histogramChart({ edges, density, target_density: target }, proposalDensity) {
  const places = centres(edges);
  const layers = [
    { kind: "bins", label: "weighted samples", color: "blue", values: density },
    target && { kind: "line", label: "target", color: "orange", values: target },
    { kind: "dashes", label: "proposal", color: "muted", values: places.map(proposalDensity) },
  ];
  const scales = { x: fixed(edges), ...FROM_ZERO };
  return chart("Density of x[0]", { places }, layers.filter(Boolean), { height: height(), scales });
}

function heatMap({ edges: [across, up], density }) {
  const peak = Math.max(...density.flat());
  const draw = (plot) => {
    const pixels = (edges, scale) =>
      edges.map((edge) => Math.round(plot.valToPos(edge, scale, true)));
    const [xs, ys] = [pixels(across, "x"), pixels(up, "y")];
    plot.ctx.save();
    plot.ctx.fillStyle = cssColor("blue");
    density.forEach((row, i) =>
      row.forEach((value, j) => {
        plot.ctx.globalAlpha = value / peak || 0;
        plot.ctx.fillRect(xs[i], ys[j], xs[i + 1] - xs[i], ys[j + 1] - ys[j]);
      }),
    );
    plot.ctx.restore();
  };
  const axis = { places: across, options: { label: "x[0]" } };
  // uPlot draws an axis only for a scale that some series uses.
  const nothing = [{ kind: "dots", color: "blue", values: across.map(() => null) }];
  const scales = { x: fixed(across), y: fixed(up) };
  const options = { height: height(), scales, hooks: { draw: [draw] }, yLabel: "x[1]" };
  return chart(`Density of x[0] and x[1], from 0 to ${rounded(peak)}`, axis, nothing, options);
}

/** `exactLogZ` may be undefined. */
export function sampleCard(run, exactLogZ, proposalDensity) {
  const { result } = run;
  const readable = result.Z && Math.abs(result.log_Z.value) < 12;
  const [constant, error] = withError(readable ? result.Z : result.log_Z);
  const exact =
    exactLogZ === undefined
      ? ""
      : `, exact ${rounded(readable ? Math.exp(exactLogZ) : exactLogZ, 5)}`;
  const share = (fraction) => `${rounded(100 * fraction)}%`;
  const { histogram } = result;
  const section = card(
    "Importance sampling",
    run,
    tiles([
      [readable ? "Constant, Z" : "log Z", constant, error + exact],
      ["Mean of x[0]", ...withError({ value: result.mean.value[0], se: result.mean.se[0] })],
      [
        "Effective sample size",
        whole(result.ess),
        `${share(result.ess / result.N)} of ${whole(result.N)}`,
      ],
      ["Non-zero weights", share(result.nonzero_fraction), "of the draws"],
      ["Pareto k", rounded(result.pareto_k, 2), "good below 0.5"],
    ]),
    histogram.coordinates.length === 1
      ? histogramChart(histogram, proposalDensity)
      : heatMap(histogram),
  );
  // Below the chart, a warning that comes and goes does not move it under a slider.
  section.append(...section.querySelectorAll(".notice"));
  return section;
}
