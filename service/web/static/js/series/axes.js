// Horizontal axes for steps, dates and labels.

import { range } from "../numbers.js";

const ISO_DATE = /^\d{4}-\d\d(-\d\d(T[\d:.]+)?)?$/;
const DAY = 86_400;
const WHOLE_STEPS = range(9).flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));

function seconds(label) {
  const text = label.replace(" ", "T").replace(/Z$/, "");
  return ISO_DATE.test(text) ? Date.parse(text.includes("T") ? `${text}Z` : text) / 1000 : NaN;
}

function dateTicks(plot, ticks, axis, space, step) {
  const parts =
    step >= 360 * DAY
      ? { year: "numeric" }
      : step >= 28 * DAY
        ? { month: "short", year: "numeric" }
        : step >= DAY
          ? { day: "numeric", month: "short" }
          : { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" };
  const format = new Intl.DateTimeFormat("en-GB", { ...parts, timeZone: "UTC" });
  return ticks.map((tick) => format.format(tick * 1000));
}

const rises = (places) => places.every((place, i) => place > (places[i - 1] ?? -Infinity));

export function stepAxis(count, first, label) {
  const places = range(count, first);
  return {
    places,
    name: (entry) => `Step ${places[entry]}`,
    options: { incrs: WHOLE_STEPS, label },
  };
}

export function seriesAxis({ steps, index }) {
  if (!index) return stepAxis(steps, 1);
  const name = (entry) => index[entry];
  const times = index.map(seconds);
  if (rises(times))
    return { places: times, name, time: true, options: { values: dateTicks, space: 75 } };
  const numbers = index.map(Number);
  if (rises(numbers)) return { places: numbers, name };
  const labels = (_, ticks) => ticks.map((tick) => index[tick]?.slice(0, 14) ?? "");
  return {
    places: range(index.length),
    name,
    options: { values: labels, incrs: WHOLE_STEPS, space: 100 },
  };
}
