// One model's parameters: their values and ticks, and which of them a fit is to find.

import { byId, element } from "../dom.js";

// Short enough to read and edit, but not rounded onto a bound such as phi = 1.
const short = (value) => Number(value.toPrecision(Math.abs(value) > 0.999 ? 8 : 5));

export class Sheet {
  #inputs = new Map();

  /**
   * `state` is kept. Its `fields` hold a `name`, a `value` as text, and whether that is `held` or
   * `fitted`; they outlive their name in the equations, which a typo may hide for a moment.
   * `data` is the key of the series that the values are for, and `refit` frees all that are not held.
   */
  constructor(state, onValue) {
    Object.assign(this, { state, onValue });
    state.fields ??= [];
    this.#draw(state.names ?? []);
  }

  #field(name) {
    const { fields } = this.state;
    const found = fields.find((field) => field.name === name);
    return found ?? fields[fields.push({ name, value: "" }) - 1];
  }

  get #fields() {
    return this.state.names.map((name) => this.#field(name));
  }

  #control(field) {
    const { name } = field;
    const value = element("input", {
      type: "number",
      step: "any",
      placeholder: "to fit",
      autocomplete: "off",
    });
    const held = element("input", {
      type: "checkbox",
      title: `Hold ${name} in a fit`,
      autocomplete: "off",
    });
    held.onchange = () => {
      field.held = held.checked;
      this.onValue();
    };
    value.oninput = () => {
      // Changing a fitted value is an experiment, in which the others should stay as they are.
      if (field.fitted && !field.held) this.state.fields.forEach((other) => (other.fitted = false));
      Object.assign(field, { value: value.value, fitted: false });
      if (!field.held) Object.assign(this.state, { refit: false, data: null });
      this.#show();
      this.onValue({ typed: true, unfinished: !value.value });
    };
    // A field that was emptied is fitted only when it is left, and not while a new value is thought of.
    value.onchange = () => value.value || this.onValue();
    this.#inputs.set(name, { value, held });
    const label = element("label", {}, element("span", {}, name), value);
    return element("div", { className: "parameter" }, label, held);
  }

  #draw(names) {
    this.state.names = names;
    this.#inputs.clear();
    byId("parameters").replaceChildren(...this.#fields.map((field) => this.#control(field)));
    this.#show();
  }

  #show() {
    for (const field of this.#fields) {
      const { value, held } = this.#inputs.get(field.name);
      if (value.value !== field.value) value.value = field.value;
      value.classList.toggle("fitted", Boolean(field.fitted));
      held.checked = Boolean(field.held);
    }
  }

  offer(names) {
    if (names.join(" ") !== this.state.names.join(" ")) this.#draw(names);
  }

  /** Values that were meant for another series give way to the `example`'s, or to a fit. */
  useWith(key, example) {
    if (this.state.data !== null && this.state.data !== key) {
      if (example && !this.state.refit) this.fill(example, false);
      else if (this.state.data) this.state.refit = true;
    }
    this.state.data = key;
  }

  #values(fields) {
    return Object.fromEntries(fields.map(({ name, value }) => [name, Number(value)]));
  }

  get theta() {
    return this.#values(this.#fields.filter(({ value }) => value));
  }

  /** The values that a fit must leave alone. */
  get fixed() {
    const stays = ({ value, held, fitted }) => value && (held || !(fitted || this.state.refit));
    return this.#values(this.#fields.filter(stays));
  }

  get needsFit() {
    return Object.keys(this.fixed).length < this.state.names.length;
  }

  /** Sets the values that are `fitted`, or else all that are not held. */
  fill(theta, fitted) {
    const { fixed } = this;
    for (const field of this.#fields) {
      if (fitted ? Object.hasOwn(fixed, field.name) : field.held && field.value) continue;
      const value = Object.hasOwn(theta, field.name) ? String(short(theta[field.name])) : "";
      Object.assign(field, { value, fitted, held: false });
    }
    this.#show();
  }
}
