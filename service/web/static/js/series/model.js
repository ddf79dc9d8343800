// The model panel: a built-in or edited equations, and their parameters.

import { byId, element } from "../dom.js";

const OWN = "Your own equations";
const RESERVED = ["t", "pi", "and", "or", "not", "stationary"];
// A name, and the sign after it that would make it a variable, a call or a definition.
const NAME = /(?<![\p{L}\p{N}_.])([\p{L}_][\p{L}\p{N}_]*)\s*([[(]|=(?!=))?/gu;

const captured = (text, pattern) => Array.from(text.matchAll(pattern), (match) => match[1]);
const arrayOf = (name) => name.split("[")[0];

/** The scalar parameters, and the arrays that have a prior. Only a fit can name the entries. */
function parameterNames(text) {
  const code = text.replace(/#.*/g, "");
  const equations = code.replace(/^[^~=\n]*$/gm, "");
  const indices = captured(code, /^([^~=\n]*)\sin\s[^~=\n]*$/gm).join().split(/[\s,]+/);
  const taken = [...RESERVED, ...indices, ...captured(code, /^\s*([\p{L}\p{N}_]+)\s*=/gmu)];
  const bare = [...equations.matchAll(NAME)].filter((match) => !match[2]).map((match) => match[1]);
  const timed = captured(code, /([\p{L}\p{N}_]+)\[\s*t\s*[-+,\]]/gu);
  const drawn = captured(code, /^\s*([\p{L}\p{N}_]+)\[(?!0\])[^~=\n]*~/gmu);
  return {
    scalars: [...new Set(bare)].filter((name) => !taken.includes(name)),
    arrays: drawn.filter((name) => !timed.includes(name)),
  };
}

function coloured(line) {
  const [, code, comment] = line.match(/^([^#]*)(.*)$/s);
  const pieces = code.split(/(\w+(?=\())/);
  const spans = pieces.map((piece, i) =>
    i % 2 ? element("span", { className: "call" }, piece) : piece,
  );
  return element("div", {}, spans, element("span", { className: "comment" }, comment));
}

function parameterField(name) {
  const value = element("input", { type: "number", step: "any", placeholder: "to fit" });
  const held = element("input", { type: "checkbox", title: `Hold ${name} in a fit` });
  const label = element("label", {}, element("span", {}, name), value);
  return { value, held, node: element("div", { className: "parameter" }, label, held) };
}

// With the description as line 1, the lines have the numbers that the service's errors give.
const textOf = (model) => [`# ${model.description}`, ...model.equations].join("\n");

export class ModelPanel {
  #select = byId("model");
  #editor = byId("equations");
  #fields = new Map();
  #arrays = [];

  constructor(builtIns, onChoice) {
    this.builtIns = builtIns;
    this.#select.append(...builtIns.map(({ name }) => new Option(name)));
    this.#select.append(Object.assign(new Option(OWN), { hidden: true }));
    this.#select.onchange = () => onChoice(this.#select.value);
    this.#editor.oninput = () => this.#refresh();
  }

  get #builtIn() {
    return this.builtIns.find((model) => textOf(model) === this.#editor.value);
  }

  get name() {
    return this.#builtIn?.name;
  }

  /** The request's `model`. */
  get model() {
    return this.name ?? this.#editor.value.split("\n");
  }

  get describesReturns() {
    return /\bvolatility\[/.test(this.#editor.value);
  }

  get observesY() {
    return /^\s*y\[t\]\s*~/m.test(this.#editor.value);
  }

  get edited() {
    return Boolean(this.#editor.value) && !this.#builtIn;
  }

  #covers(theta) {
    const given = Object.keys(theta).map(arrayOf);
    return given.length === this.#fields.size && this.#arrays.every((name) => given.includes(name));
  }

  get complete() {
    return this.#covers(this.theta());
  }

  get allHeld() {
    return this.#covers(this.theta({ heldOnly: true }));
  }

  /** Takes the built-in's example values if they were made for `series`. */
  choose(name, series) {
    const model = this.builtIns.find((other) => other.name === name);
    this.#editor.value = textOf(model);
    this.#fields.clear();
    this.#refresh();
    if (model.example.series === series) this.fill(model.example.theta);
  }

  #refresh(known = [...this.#fields.keys()]) {
    const text = this.#editor.value;
    this.#select.value = this.name ?? OWN;
    byId("equation-lines").replaceChildren(...text.split("\n").map(coloured));
    const { scalars, arrays } = parameterNames(text);
    const entries = known.filter((name) => name.includes("[") && arrays.includes(arrayOf(name)));
    const names = this.#builtIn?.parameters ?? [...scalars, ...entries];
    this.#arrays = arrays;
    this.#fields = new Map(
      names.map((name) => [name, this.#fields.get(name) ?? parameterField(name)]),
    );
    byId("parameters").replaceChildren(...Array.from(this.#fields.values(), (field) => field.node));
    this.mark(null);
  }

  theta({ heldOnly = false } = {}) {
    const given = [...this.#fields].filter(
      ([, { value, held }]) => value.value && (held.checked || !heldOnly),
    );
    return Object.fromEntries(given.map(([name, { value }]) => [name, value.valueAsNumber]));
  }

  /** Sets the parameters that are not held, and empties those that `theta` lacks. */
  fill(theta) {
    if (this.#arrays.length) this.#refresh(Object.keys(theta));
    for (const [name, { value, held }] of this.#fields) {
      if (!(held.checked && value.value))
        value.value = Object.hasOwn(theta, name) ? theta[name] : "";
    }
  }

  /** Shows a problem at its line, or with null clears it. */
  mark(problem) {
    const lines = [...byId("equation-lines").children];
    lines.forEach((line, i) => line.classList.toggle("wrong", i + 1 === problem?.line));
    Object.assign(byId("equation-error"), { hidden: !problem, textContent: problem?.message });
    this.#editor.ariaInvalid = String(Boolean(problem));
    if (!problem) return;
    const start = this.#editor.value.split("\n", problem.line).join("\n").length;
    this.#editor.focus();
    this.#editor.setSelectionRange(start, start);
  }
}
