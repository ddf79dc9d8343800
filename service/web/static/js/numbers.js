export const whole = (value) => Math.round(value).toLocaleString("en-US");

export function rounded(value, digits = 3) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e10)) return value.toExponential(digits - 1);
  return size >= 10 ** digits ? whole(value) : String(Number(value.toPrecision(digits)));
}

/** An estimate and its standard error, both to the error's second digit. */
export function withError({ value, se }) {
  if (value == null) return ["–", "undefined"];
  if (se === 0) return [rounded(value, 7), ""];
  if (!(se > 1e-8 && se < 1e8)) return [rounded(value, 4), se == null ? "" : `± ${rounded(se, 2)}`];
  const decimals = Math.max(0, 1 - Math.floor(Math.log10(se)));
  return [value.toFixed(decimals), `± ${se.toFixed(decimals)}`];
}

export const average = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
export const range = (count, first = 0) => Array.from({ length: count }, (_, i) => first + i);
