// The service's messages speak of requests. These are the same in terms of the page's controls.

import { labelOf } from "./dom.js";

const PHRASES = [
  [/ (Send it as the body|\(curl ).*/, ""],
  [/ Choose, as with column=.*/, " Choose one."],
  [/prior: \["(.*?)"\](, a start)? or a value in theta/, "the line “$1”, or a value"],
  [/to skip_rows\b/, "to “Skip rows”"],
  [/Fix it in theta/, "Give it a value, and tick it"],
  [/send them as null/, "empty those cells"],
  [/use their percent log-returns, .*/, "choose log-returns under “Use as”."],
  [/ In many dimensions, use method tempering.*/, ""],
  [/ Run it as a job, .*/, ""],
];
const PARAMETER = /\b([a-z_]+)=([^\s;]*?)(?=[.,;]?(?:\s|$))/g;

/** Such as “Date order”: Day first, for `date_order=dmy`. */
function setting(whole, name, value) {
  if (name === "column") return "the column menu";
  const control = document.querySelector(`#file-options [name="${name}"]`);
  if (!control) return whole;
  const option = [...(control.options ?? [])].find((other) => other.value === value);
  return `“${labelOf(control)}${value && `: ${option?.text ?? value}`}”`;
}

export function inPageWords(message) {
  const plain = PHRASES.reduce((text, phrase) => text.replace(...phrase), message);
  return plain.replace(PARAMETER, setting);
}
