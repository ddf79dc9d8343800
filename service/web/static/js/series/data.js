// The data panel: a shipped data set, or a file that the service reads for the model.

import { read, refusal } from "../api.js";
import { button, byId, element, labelOf } from "../dom.js";
import { whole } from "../numbers.js";
import { keepControls, keepFile, kept, keptFile, newId } from "../store.js";
import { inPageWords } from "../wording.js";

const FILE = "file";
const MOST_CHOICES = 40;
const DETECT = "Detect";

function describe({ index, read_as: how }) {
  const span = index ? `, ${index[0]} to ${index.at(-1)}` : "";
  const order = how.order === "newest_first" ? " The file has the newest first." : "";
  const skipped = how.skipped_rows.filter(
    ({ reason }) => !["header", "title", "other_series"].includes(reason),
  );
  const listed = skipped
    .slice(0, 5)
    .map(({ row, reason }) => `${row} (${reason.replace("_", " ")})`);
  const rows =
    listed.length > 0 && `Rows skipped: ${listed.join(", ")}${skipped.length > 5 ? ", …" : "."}`;
  return [`${whole(how.rows)} steps${span}.${order}`, rows, ...how.notes.map(inPageWords)]
    .filter(Boolean)
    .join("\n");
}

/** A forecast needs its covariates, so it takes the last rows, in which nothing is observed. */
function splitOffFuture(series, index, covariates) {
  const entries = Object.entries(series);
  const observed = entries.filter(([name]) => !covariates.includes(name));
  const seen = ([, values]) => values.findLastIndex((value) => value != null) + 1;
  const steps = covariates.length > 0 ? Math.max(...observed.map(seen)) : entries[0][1].length;
  const columns = Object.fromEntries(
    entries.map(([name, values]) => [name, values.slice(0, steps)]),
  );
  const future = covariates.map((name) => [name, series[name].slice(steps)]);
  return { steps, columns, index: index?.slice(0, steps), future };
}

export class DataPanel {
  #select = byId("dataset");
  #transform = byId("transform");
  #overrides = [...byId("overrides").elements];
  #fileOption = new Option("", FILE);
  // `file` has its `id` and `name`, and what was chosen for it: `overrides`, the `columns` by
  // variable, and `transforms`, one for models of returns and one for the others.
  #state = kept("data", {});
  #bytes = null;
  #noteOverrides;
  #outline;
  #loaded = {};

  constructor(datasets, { onDataset, onFile, onOption }) {
    Object.assign(this, { datasets, onFile, onOption });
    this.#select.append(...datasets.map(({ name }) => new Option(name)));
    if (this.#state.file) this.#openFile(keptFile(this.#state.file.id));
    this.#choose(this.#state.chosen ?? datasets[0].name);
    this.#select.onchange = () => {
      this.#choose(this.#select.value);
      (this.dataset ? onDataset : onFile)();
    };
    byId("file-options").onchange = ({ target }) => this.#changed(target);
  }

  get dataset() {
    return this.datasets.find(({ name }) => name === this.#state.chosen);
  }

  #choose(name) {
    this.#state.chosen = this.#select.value = name;
    const { dataset } = this;
    byId("file-options").hidden = Boolean(dataset);
    byId("data-note").textContent = dataset ? `${dataset.description} ${dataset.source}` : "";
  }

  #openFile(bytes) {
    this.#bytes = bytes;
    this.#fileOption.text = this.#state.file.name;
    this.#select.append(this.#fileOption);
    byId("overrides").reset();
    this.#noteOverrides = keepControls(this.#overrides, this.#state.file.overrides);
    for (const part of ["columns", "other-columns"]) byId(part).replaceChildren();
  }

  take(file) {
    if (!file) return;
    const id = newId();
    this.#state.file = { id, name: file.name, overrides: {}, columns: {}, transforms: {} };
    // A copy, since the browser cannot read a file again once it has changed on disk.
    const copy = file.arrayBuffer().then((bytes) => keepFile(id, bytes).then(() => bytes));
    this.#openFile(copy.catch(() => undefined));
    this.#choose(FILE);
    this.onFile();
  }

  get #kind() {
    return this.#outline?.returns.length > 0 ? "returns" : "other";
  }

  get #menus() {
    return [...byId("file-options").querySelectorAll("[data-variable]")];
  }

  /** Every menu's column is now a choice, so that changing one leaves the others as they are. */
  #bind(variable, column) {
    const { file } = this.#state;
    for (const menu of this.#menus) file.columns[menu.dataset.variable] = menu.value;
    file.columns[variable] = column;
    if (!this.#outline.covariates.includes(variable)) file.transforms = {};
    this.onOption();
  }

  #changed(control) {
    const { file } = this.#state;
    if (control.dataset.variable) return this.#bind(control.dataset.variable, control.value);
    if (control === this.#transform) file.transforms[this.#kind] = control.value;
    if (["sheet", "separator", "header_row"].includes(control.name)) file.columns = {};
    this.#noteOverrides();
    this.onOption();
  }

  /** A menu for each variable. `bound` maps variables to columns. */
  #offerColumns(names, bound) {
    const { observed, observable, covariates } = this.#outline;
    const focused = document.activeElement.dataset.variable;
    const menu = (variable) => {
      const chosen = bound.get(variable) ?? "";
      const offered = [...new Set([...names, chosen])].filter(Boolean);
      const options = offered.map((name) => new Option(name, name));
      const select = element("select", { autocomplete: "off" }, new Option("None", ""), options);
      select.value = chosen;
      select.dataset.variable = variable;
      return element("label", {}, `Column for ${variable}`, select);
    };
    const all = [...observable, ...covariates];
    const isUsual = (name) =>
      observed.includes(name) || covariates.includes(name) || bound.has(name);
    byId("columns").replaceChildren(...all.filter(isUsual).map(menu));
    byId("other-columns").replaceChildren(...all.filter((name) => !isUsual(name)).map(menu));
    this.#menus.find(({ dataset }) => dataset.variable === focused)?.focus();
  }

  /** The chosen columns that this model has a variable for. */
  get #chosenColumns() {
    const known = [...this.#outline.observable, ...this.#outline.covariates];
    return Object.entries(this.#state.file.columns).filter(
      ([name, column]) => column && known.includes(name),
    );
  }

  /**
   * Gives a `name`, the number of `steps`, the `columns` by variable, an `index`, the `unit` of
   * returns, the covariates' `future`, the `fields` of a request, and a `key` that changes
   * with the main series. For a file, `taken` says where each column is from.
   */
  async load(work, model, outline) {
    this.#outline = outline;
    return this.dataset ? this.#loadDataset() : this.#loadFile(work, model);
  }

  #loadDataset() {
    const { name, series, index, description } = this.dataset;
    const { observed } = this.#outline;
    if (observed.length > 1)
      throw refusal(
        `${name} is one column, but the model observes ${observed.slice(0, 10).join(", ")}. Drop a file that has those.`,
      );
    const columns = { [observed[0]]: series };
    const unit = description.includes("percent") ? "%" : "";
    const fields = observed[0] === "y" ? { series: name } : { series: columns, index };
    return { name, key: name, steps: series.length, columns, index, unit, future: [], fields };
  }

  async #loadFile(work, model) {
    const { id, name, overrides, transforms } = this.#state.file;
    const { parameters, ...needs } = this.#outline;
    this.#transform.value = transforms[this.#kind] ?? "";
    const options = [
      ...Object.entries(overrides).flatMap(([option, text]) =>
        text.split("\n").map((line) => [option, line]),
      ),
      ...this.#chosenColumns.map((pair) => ["column", pair.join(":")]),
      ["transform", this.#transform.value],
    ].filter(([, value]) => value);
    const asked = JSON.stringify([id, options, needs]);
    if (this.#loaded.asked !== asked) {
      work.stage("Reading the file");
      byId("data-note").textContent = "";
      this.#transform.options[0].text = DETECT;
      const body = await this.#bytes;
      if (!body) throw refusal(`The browser cannot give ${name} any more. Drop it again.`);
      const text = Array.isArray(model)
        ? model.map((line) => line.split("#")[0]).join("\n")
        : model;
      const query = new URLSearchParams([...options, ["model", text]]);
      const answer = await read(`series?${query}`, work, { method: "POST", body });
      work.signal.throwIfAborted();
      this.#loaded = { asked, answer };
    }
    const { answer } = this.#loaded;
    const { taken, columns: names } = answer.read_as;
    const [{ transform }] = taken;
    this.#offerColumns(names, new Map(taken.map((each) => [each.name, each.column])));
    const used = [...this.#transform.options].find(({ value }) => value === transform);
    this.#transform.options[0].text = this.#transform.value ? DETECT : `Detected: ${used.text}`;
    byId("data-note").textContent = describe(answer);
    const data = splitOffFuture(answer.series, answer.index, needs.covariates);
    return {
      ...data,
      name,
      key: JSON.stringify([id, overrides, taken[0].column, transform]),
      taken,
      unit: transform === "percent_log_returns" ? "%" : "",
      fields: { series: data.columns, index: data.index },
    };
  }

  #columnChoices({ columns, choices }) {
    this.#offerColumns(columns, new Map(this.#chosenColumns));
    const [usual] = this.#outline.observed;
    if (!choices) return columns.map((name) => button(name, () => this.#bind(usual, name)));
    return choices.map((choice) => {
      const [, variable, column] = choice.match(/^(.*?):(.*)$/s);
      return button(`${column} is ${variable}`, () => this.#bind(variable, column));
    });
  }

  /** Buttons that settle what the service could not tell about the file. */
  remedies(problem) {
    const { override, columns, sheets, choices } = problem;
    if (override === "column" && columns)
      return this.#columnChoices(problem).slice(0, MOST_CHOICES);
    const control = [this.#transform, ...this.#overrides].find(({ name }) => name === override);
    if (!control) return [];
    const options = [...(control.options ?? [])];
    const values = choices ?? sheets ?? (control.options && options.map(({ value }) => value));
    if (!values) {
      const open = () => {
        byId("reading").open = true;
        control.focus();
      };
      return [button(`Set “${labelOf(control)}”`, open)];
    }
    const pick = (value) => {
      // Conditions on other columns stay.
      const stays = (line) => line && line.split(":")[0] !== value.split(":")[0];
      const others = override === "where" ? control.value.split("\n").filter(stays) : [];
      control.value = [...others, value].join("\n");
      this.#changed(control);
    };
    const text = (value) =>
      options.find((option) => option.value === value)?.text ?? `${labelOf(control)}: ${value}`;
    const offered = values
      .filter((value) => value && value !== control.value)
      .slice(0, MOST_CHOICES);
    return offered.map((value) => button(text(value), () => pick(value)));
  }
}
