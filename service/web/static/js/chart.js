// Charts from layers, on uPlot. A layer has a `kind`, a `color`, and a `label` for the legend or
// a `name` for the pointer's readout, or both; then `values` with any standard `errors`, or for a
// band `low` and `high`.

import { element } from "./dom.js";
import { rounded, withError } from "./numbers.js";

const FONT = "11px system-ui, sans-serif";
const plots = new Set();

export const cssColor = (name) =>
  getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
// A function, so that a redraw follows the colour scheme.
const paint =
  (name, opacity = "") =>
  () =>
    cssColor(name) + opacity;

matchMedia("(prefers-color-scheme: dark)").onchange = () => plots.forEach((plot) => plot.redraw());

function stems(plot, series, first, last) {
  const stroke = new Path2D();
  const zero = plot.valToPos(0, "y", true);
  for (let i = first; i <= last; i++) {
    if (plot.data[series][i] == null) continue;
    const x = plot.valToPos(plot.data[0][i], "x", true);
    stroke.moveTo(x, zero);
    stroke.lineTo(x, plot.valToPos(plot.data[series][i], "y", true));
  }
  return { stroke };
}

const LOOKS = {
  line: (color) => ({ stroke: paint(color), width: 1.5 }),
  dashes: (color) => ({ stroke: paint(color), width: 1.5, dash: [5, 4] }),
  stems: (color) => ({ stroke: paint(color), width: 0.8, paths: stems }),
  bins: (color) => ({
    fill: paint(color, "66"),
    width: 0,
    paths: uPlot.paths.bars({ size: [1], gap: 1 }),
  }),
  dots: (color) => ({
    stroke: paint(color),
    paths: () => null,
    points: { show: true, size: 4, width: 0, fill: paint(color) },
  }),
};

function toSeries(places, layers) {
  const [data, series, bands] = [[places], [{}], []];
  const add = (values, look) => {
    data.push(values);
    series.push({ points: { show: false }, ...look });
  };
  for (const { kind, color, values, low, high } of layers) {
    if (kind !== "band") {
      add(values, LOOKS[kind](color));
      continue;
    }
    bands.push({ series: [data.length, data.length + 1], fill: paint(color, "30") });
    for (const edge of [high, low]) add(edge, { stroke: "transparent" });
  }
  return { data, series, bands };
}

function legend(layers) {
  const keys = layers
    .filter((layer) => layer.label)
    .map(({ kind, label, color }) => {
      const mark = element("i", { className: kind });
      mark.style.background = `var(--${color})`;
      return element("span", { className: "key" }, mark, label);
    });
  return element("span", { className: "legend" }, keys);
}

function describe(axis, layers, entry) {
  const figure = ({ values, errors, low, high }) =>
    values
      ? withError({ value: values[entry], se: errors?.[entry] }).join(" ").trim()
      : `${rounded(low[entry])} to ${rounded(high[entry])}`;
  const value = (layer) => `${layer.name ?? layer.label} ${figure(layer)}`;
  const present = layers.filter((layer) => (layer.values ?? layer.low)[entry] != null);
  const place = axis.name?.(entry) ?? rounded(axis.places[entry]);
  return present.length > 0 ? `${place}: ${present.map(value).join(" · ")}` : "";
}

const plainTicks = (_, ticks) => ticks.map((tick) => rounded(tick, 10));

/** `axis` has the horizontal `places`, and may have `name(entry)`, `time` and uPlot's axis `options`. */
export function chart(title, axis, layers, { height = 170, group, scales, hooks, yLabel } = {}) {
  const readout = element("span", { className: "readout" });
  const canvas = element("div", { role: "img", ariaLabel: `Chart: ${title}` });
  canvas.style.height = `${height}px`;
  const { data, series, bands } = toSeries(axis.places, layers);
  const look = {
    font: FONT,
    labelFont: FONT,
    labelSize: 16,
    stroke: paint("muted"),
    grid: { stroke: paint("grid"), width: 1 },
    ticks: { show: false },
    values: plainTicks,
  };
  const width = (_, labels) =>
    Math.max(48, 12 + 7 * Math.max(0, ...(labels ?? []).map((text) => text.length)));
  const showValues = ({ cursor }) =>
    (readout.textContent = cursor.idx == null ? "" : describe(axis, layers, cursor.idx));
  const options = {
    height,
    series,
    bands,
    padding: [8, axis.time ? 28 : 14, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, ...(group && { sync: { key: group } }) },
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
    scales: { x: { time: Boolean(axis.time) }, ...scales },
    axes: [
      { ...look, size: 24, ...axis.options },
      { ...look, size: width, space: Math.max(26, height / 8), label: yLabel },
    ],
    hooks: { setCursor: [showValues], ...hooks },
  };
  let plot = null;
  const observer = new ResizeObserver(() => {
    if (!canvas.isConnected) {
      observer.disconnect();
      plots.delete(plot);
      plot?.destroy();
    } else if (canvas.clientWidth > 0) {
      const size = { width: canvas.clientWidth, height };
      if (plot) plot.setSize(size);
      else plots.add((plot = new uPlot({ ...options, ...size }, data, canvas)));
    }
  });
  observer.observe(canvas);
  const caption = element("figcaption", {}, element("strong", {}, title), legend(layers));
  return element(
    "figure",
    { className: "chart" },
    caption,
    element("div", { className: "plot" }, canvas, readout),
  );
}

export const FROM_ZERO = { y: { range: (_, low, high) => [0, 1.08 * high || 1] } };
export const centres = (edges) => edges.slice(1).map((edge, i) => (edge + edges[i]) / 2);
