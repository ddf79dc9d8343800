// The card of a filter, a smoother or a forecast.

import { card, multiples, tiles } from "../card.js";
import { chart } from "../chart.js";
import { element } from "../dom.js";
import { average, rounded, whole, withError } from "../numbers.js";
import { seriesAxis, stepAxis } from "./axes.js";

export const LEVELS = [0.05, 0.25, 0.75, 0.95];
const MOST_CHARTS = 8;

function fan({ mean, se, quantiles }, color) {
  return [
    { kind: "line", label: "mean", color, values: mean, errors: se },
    { kind: "band", label: "50% and 90%", color, low: quantiles[0.05], high: quantiles[0.95] },
    { kind: "band", color, low: quantiles[0.25], high: quantiles[0.75] },
  ];
}

function doubled(part) {
  if (Array.isArray(part)) return [...part, ...part];
  return Object.fromEntries(Object.entries(part).map(([name, member]) => [name, doubled(member)]));
}

/** The state, if any, whose mean is a better guess at `values` than their own average. */
function followedState(values, states) {
  const distance = (guess) =>
    average(values.flatMap((value, i) => (value == null ? [] : Math.abs(value - guess(i)))));
  const centre = average(values.filter((value) => value != null));
  const distances = Object.keys(states).map((name) => [
    name,
    distance((i) => states[name].mean[i]),
  ]);
  const [nearest] = distances.sort((one, other) => one[1] - other[1]);
  return nearest?.[1] < 0.9 * distance(() => centre) ? nearest[0] : null;
}

function returnsLayers(values, volatility) {
  const edge = (factor) => volatility.mean.map((value) => (value == null ? null : factor * value));
  return [
    { kind: "stems", label: "observed", color: "muted", values },
    { kind: "band", label: "± 2 × volatility", color: "blue", low: edge(-2), high: edge(2) },
  ];
}

function forecastCharts(result, names, titled, data) {
  const label = `Steps after ${data.index?.at(-1) ?? `step ${result.T}`}`;
  const ahead = (title, summary) => {
    const axis = stepAxis(summary.mean.length, 1, label);
    if (summary.mean.length > 1) return chart(title, axis, fan(summary, "orange"), { height: 180 });
    // A band needs a width, so a single step is drawn across its chart.
    const wide = { ...axis, places: [0.5, 1.5], name: () => "Step 1" };
    return chart(title, wide, fan(doubled(summary), "orange"), { height: 180 });
  };
  const sums = Object.entries(result.forecast_cumulative ?? {});
  return multiples([
    ...names.map((name) => ahead(`Forecast of ${titled(name)}`, result.forecast[name])),
    ...sums.map(([name, summary]) => ahead(`Cumulative ${titled(name)}`, summary)),
  ]);
}

function figures(result, states, main, observed, unit) {
  const interval = ({ quantiles }) =>
    `90%: ${rounded(quantiles[0.05].at(-1))} to ${rounded(quantiles[0.95].at(-1))}`;
  const last = (name, summary) => [name, rounded(summary.mean.at(-1)) + unit, interval(summary)];
  const ahead = result.forecast?.[main ?? observed];
  const sum = result.forecast_cumulative?.[observed];
  const steps = ahead && `${whole(ahead.mean.length)} step${ahead.mean.length > 1 ? "s" : ""}`;
  const [likelihood, error] = withError(result.log_likelihood);
  const exact = result.method === "exact";
  const lowest = !exact && result.ess?.reduce((least, ess) => Math.min(least, ess));
  return tiles([
    main && last(`Latest ${main}`, states[main]),
    ahead && last(`In ${steps}`, ahead),
    sum && ["95% value at risk", rounded(-sum.quantiles[0.05].at(-1)) + unit, `over ${steps}`],
    ["Log-likelihood", likelihood, exact ? "exact" : `${error} (se)`],
    lowest && ["Lowest effective size", whole(lowest), `of ${whole(result.N)} particles`],
  ]);
}

export function statesCard(run, data) {
  const { result } = run;
  const states = result.filtered ?? result.smoothed;
  const [observed] = result.roles.observed;
  const returns = "volatility" in states && data.values.some((value) => value < 0);
  const followed = returns ? null : followedState(data.values, states);
  const main = returns ? "volatility" : (followed ?? Object.keys(states)[0]);
  const unit = returns ? data.unit : "";
  const titled = (name) => {
    const text = returns && name === observed ? "return" : name;
    return unit && (name === observed || name === main) ? `${text}, ${unit}` : text;
  };

  const axis = seriesAxis(data);
  const over = (title, layers, height) => chart(title, axis, layers, { group: "steps", height });
  const dots = { kind: "dots", label: "observed", color: "muted", values: data.values };
  const stateChart = (name, height) =>
    over(
      titled(name),
      [...fan(states[name], "blue"), ...(name === followed ? [dots] : [])],
      height,
    );
  const others = Object.keys(states)
    .filter((name) => name !== main)
    .slice(0, MOST_CHARTS);
  const ess =
    result.ess &&
    result.method !== "exact" &&
    over("Effective sample size", [{ kind: "line", color: "green", values: result.ess }], 130);
  const summary = element(
    "summary",
    {},
    ess ? "Other states and the effective sample size" : "Other states",
  );
  const action = result.smoothed ? "Smoother" : result.forecast ? "Filter and forecast" : "Filter";
  return card(
    `${action}: ${data.name}`,
    run,
    figures(result, states, main, observed, unit),
    !followed &&
      over(titled(observed), returns ? returnsLayers(data.values, states.volatility) : [dots]),
    main && stateChart(main, followed ? 300 : 190),
    result.forecast &&
      forecastCharts(result, [main, !returns && observed].filter(Boolean), titled, data),
    (ess || others.length > 0) &&
      element(
        "details",
        {},
        summary,
        others.map((name) => stateChart(name)),
        ess,
      ),
  );
}
