// The card of a filter, a smoother or a forecast.

import { card, multiples, tiles } from "../card.js";
import { chart } from "../chart.js";
import { element } from "../dom.js";
import { average, rounded, whole, withError } from "../numbers.js";
import { seriesAxis, stepAxis } from "./axes.js";

export const LEVELS = [0.05, 0.25, 0.75, 0.95];
const MOST_CHARTS = 8;
const METHODS = { exact: "Exact", guided: "Guided", bootstrap: "Bootstrap", sqmc: "SQMC" };

const lastStep = ({ index, steps }) => index?.at(-1) ?? `step ${steps}`;

function fan({ mean, se, quantiles }, color) {
  return [
    { kind: "line", label: "mean", color, values: mean, errors: se },
    {
      kind: "band",
      label: "50% and 90%",
      name: "90%:",
      color,
      low: quantiles[0.05],
      high: quantiles[0.95],
    },
    { kind: "band", name: "50%:", color, low: quantiles[0.25], high: quantiles[0.75] },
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
    {
      kind: "band",
      label: "± 2 × volatility",
      name: "± 2 × volatility:",
      color: "blue",
      low: edge(-2),
      high: edge(2),
    },
  ];
}

function forecastCharts(result, names, titled, data) {
  const label = `Steps after ${lastStep(data)}`;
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

/** Of the first observed variable's sum over the forecast, with losses as positive numbers. */
function risks(sum, unit, span) {
  const loss = (figures) => rounded(-figures[0.05].at(-1)) + unit;
  return [
    ["95% value at risk", loss(sum.quantiles), `over ${span}`],
    ["Expected shortfall", loss(sum.shortfall), "the mean loss beyond that"],
  ];
}

function methodFigure({ method, integrated, N, ess }) {
  const lowest = ess?.reduce((one, other) => Math.min(one, other));
  const notes = [
    method !== "exact" && `${whole(N)} particles`,
    method !== "exact" && lowest && `lowest ESS ${whole(lowest)}`,
    integrated.length > 0 &&
      `${integrated.slice(0, 3).join(", ")}${integrated.length > 3 ? ", …" : ""} integrated out`,
  ];
  return ["Method", METHODS[method] ?? method, notes.filter(Boolean).join("\n")];
}

function figures({ result }, data, states, main, unit) {
  const [observed] = result.roles.observed;
  const interval = ({ quantiles }) =>
    `90%: ${rounded(quantiles[0.05].at(-1))} to ${rounded(quantiles[0.95].at(-1))}`;
  const last = (name, summary, when = "") => [
    name,
    rounded(summary.mean.at(-1)) + unit,
    when + interval(summary),
  ];
  const ahead = result.forecast?.[main ?? observed];
  const sum = result.forecast_cumulative?.[observed];
  const span = ahead && `${whole(ahead.mean.length)} step${ahead.mean.length > 1 ? "s" : ""}`;
  const [likelihood, error] = withError(result.log_likelihood);
  return tiles([
    main && last(`Latest ${main}`, states[main], `${lastStep(data)}\n`),
    ahead && last(`In ${span}`, ahead),
    ...(sum ? risks(sum, unit, span) : []),
    ["Log-likelihood", likelihood, error ? `${error} (se)` : "exact"],
    methodFigure(result),
  ]);
}

/** `remarks` say what the bands hold, and what was left out. */
export function statesCard(run, data, remarks) {
  const { result } = run;
  const states = result.filtered ?? result.smoothed;
  const observed = result.roles.observed.slice(0, MOST_CHARTS);
  const returns = "volatility" in states && data.columns[observed[0]].some((value) => value < 0);
  const followed = returns ? null : followedState(data.columns[observed[0]], states);
  const main = returns ? "volatility" : (followed ?? Object.keys(states)[0]);
  const unit = returns ? data.unit : "";
  const titled = (name) => {
    const text = returns && name === observed[0] ? "return" : name;
    return unit && (name === observed[0] || name === main) ? `${text}, ${unit}` : text;
  };

  const axis = seriesAxis(data);
  const over = (title, layers, height) => chart(title, axis, layers, { group: "steps", height });
  const dots = (name) => ({
    kind: "dots",
    label: observed.length > 1 ? `observed ${name}` : "observed",
    color: "muted",
    values: data.columns[name],
  });
  const observedChart = (name, place) =>
    over(
      titled(name),
      returns && !place ? returnsLayers(data.columns[name], states.volatility) : [dots(name)],
    );
  const stateChart = (name, height) =>
    over(
      titled(name),
      [...fan(states[name], "blue"), ...(name === followed ? [dots(observed[0])] : [])],
      height,
    );
  const others = Object.keys(states)
    .filter((name) => name !== main)
    .slice(0, MOST_CHARTS);
  const essLine = { kind: "line", name: "effective size", color: "green", values: result.ess };
  const ess =
    result.ess && result.method !== "exact" && over("Effective sample size", [essLine], 130);
  const summary = element(
    "summary",
    {},
    ess ? "Other states and the effective sample size" : "Other states",
  );
  const action = result.smoothed ? "Smoother" : result.forecast ? "Filter and forecast" : "Filter";
  const forecast = [main, ...observed.slice(returns ? 1 : 0)].filter(Boolean);
  return card(
    `${action}: ${data.name}`,
    run,
    figures(run, data, states, main, unit),
    observed.slice(followed ? 1 : 0).map(observedChart),
    main && stateChart(main, followed ? 300 : 190),
    result.forecast && forecastCharts(result, forecast, titled, data),
    element("p", { className: "hint" }, remarks.filter(Boolean).join(" ")),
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
