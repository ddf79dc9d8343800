// The model panel: a built-in or edited equations, and a sheet of values for each.

import { post, read } from "../api.js";
import { byId, element } from "../dom.js";
import { Drafts } from "../drafts.js";
import { kept } from "../store.js";
import { inPageWords } from "../wording.js";
import { Sheet } from "./sheet.js";

function coloured(line) {
  const [, code, comment] = line.match(/^([^#]*)(.*)$/s);
  const pieces = code.split(/(\w+(?=\())/);
  const spans = pieces.map((piece, i) =>
    i % 2 ? element("span", { className: "call" }, piece) : piece,
  );
  return element("div", {}, spans, element("span", { className: "comment" }, comment));
}

// With the description as line 1, the lines have the numbers that the service's errors give.
const textOf = (model) => [`# ${model.description}`, ...model.equations].join("\n");

export class ModelPanel {
  #select = byId("model");
  #editor = byId("equations");
  #state = kept("model", { drafts: {}, sheets: {} });
  #drafts;
  #outlined = {};

  constructor(builtIns, { onChoice, onEdit, onValue }) {
    Object.assign(this, { builtIns, onValue });
    const presets = new Map(builtIns.map((model) => [model.name, textOf(model)]));
    this.#drafts = new Drafts(this.#select, this.#editor, presets, this.#state);
    this.#open();
    this.#select.onchange = () => {
      this.choose(this.#select.value);
      onChoice();
    };
    this.#editor.oninput = () => {
      const { sheets } = this.#state;
      const before = this.#drafts.name;
      this.#drafts.edit();
      sheets[this.#drafts.name] ??= structuredClone(sheets[before]);
      if (this.#drafts.name === before) this.#colour();
      else this.#open();
      onEdit();
    };
  }

  get builtIn() {
    return this.builtIns.find(({ name }) => name === this.#drafts.name);
  }

  /** The request's `model`. */
  get model() {
    return this.builtIn?.name ?? this.#editor.value.split("\n");
  }

  choose(name) {
    this.#drafts.choose(name);
    this.#open();
  }

  #open() {
    this.sheet = new Sheet((this.#state.sheets[this.#drafts.name] ??= {}), this.onValue);
    this.#colour();
  }

  #colour() {
    byId("equation-lines").replaceChildren(...this.#editor.value.split("\n").map(coloured));
    this.mark(null);
  }

  /** What the model takes, as the service lists it. The sheet gets a field for each parameter. */
  async outline(work) {
    const { model } = this;
    if (this.#outlined.text !== this.#editor.value) {
      work.stage("Checking the model");
      const outline = await read("outline", work, post({ model }));
      work.signal.throwIfAborted();
      this.#outlined = { text: this.#editor.value, outline };
    }
    this.sheet.offer(this.#outlined.outline.parameters);
    return this.#outlined.outline;
  }

  /** Shows a problem at its line, or with null clears it. */
  mark(problem) {
    const lines = [...byId("equation-lines").children];
    lines.forEach((line, i) => line.classList.toggle("wrong", i + 1 === problem?.line));
    const textContent = problem && inPageWords(problem.message);
    Object.assign(byId("equation-error"), { hidden: !problem, textContent });
    this.#editor.ariaInvalid = String(Boolean(problem));
  }

  goToLine(line) {
    const end = this.#editor.value.split("\n", line).join("\n").length;
    this.#editor.focus();
    this.#editor.setSelectionRange(end, end);
  }
}
