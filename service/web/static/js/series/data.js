// The data panel: a shipped data set, or a file that the service reads.

import { read } from "../api.js";
import { button, byId } from "../dom.js";
import { whole } from "../numbers.js";

const FILE = "file";

function describe({ index, read_as: how }) {
  const span = index ? `, ${index[0]} to ${index.at(-1)}` : "";
  const order = how.order === "newest_first" ? " The file has the newest first." : "";
  const skipped = how.skipped_rows.filter(({ reason }) => !["header", "title", "other_series"].includes(reason));
  const listed = skipped
    .slice(0, 5)
    .map(({ row, reason }) => `${row} (${reason.replace("_", " ")})`);
  const rows =
    listed.length > 0 && `Rows skipped: ${listed.join(", ")}${skipped.length > 5 ? ", …" : "."}`;
  return [`${whole(how.rows)} steps${span}.${order}`, rows, ...how.notes]
    .filter(Boolean)
    .join("\n");
}

// Returns come with both signs, so a series without a negative value is taken for prices.
const looksLikePrices = (series) => series.every((value) => !(value < 0));

export class DataPanel {
  #select = byId("dataset");
  #column = byId("column");
  #transform = byId("transform");
  #overrides = byId("overrides");
  #fileOption = new Option("", FILE);
  #file = null;
  #loaded = null;
  #answers = []; // parameters that have no control, chosen with a refusal's buttons

  constructor(datasets, { onDataset, onFile }) {
    Object.assign(this, { datasets, onFile });
    this.#select.append(...datasets.map(({ name }) => new Option(name)));
    this.#select.onchange = () => (this.dataset ? onDataset(this.dataset.name) : this.#reread());
    byId("file-options").onchange = ({ target }) => {
      if (target.name === "sheet") {
        this.#column.replaceChildren();
        this.#answers = [];
      }
      if (target === this.#column) this.#transform.value = "";
      this.#reread();
    };
    const picker = byId("file");
    picker.onchange = () => {
      this.#take(picker.files[0]);
      picker.value = "";
    };
    const view = byId("series-view");
    view.ondragover = () => view.classList.add("dragging");
    view.ondragleave = () => view.classList.remove("dragging");
    addEventListener("drop", ({ dataTransfer }) => {
      view.classList.remove("dragging");
      this.#take(dataTransfer.files[0]);
    });
  }

  get dataset() {
    return this.datasets.find(({ name }) => name === this.#select.value);
  }

  choose(name) {
    this.#select.value = name;
    byId("file-options").hidden = true;
    byId("data-note").textContent = `${this.dataset.description} ${this.dataset.source}`;
  }

  #take(file) {
    if (!file) return;
    location.hash = "series";
    this.#file = file;
    this.#fileOption.text = file.name;
    this.#select.append(this.#fileOption);
    this.#select.value = FILE;
    this.#overrides.reset();
    this.#answers = [];
    this.#column.replaceChildren();
    this.#transform.value = "";
    this.#reread();
  }

  #reread() {
    this.#loaded = null;
    byId("file-options").hidden = false;
    byId("data-note").textContent = "";
    this.onFile();
  }

  #offerColumns(names, chosen) {
    this.#column.replaceChildren(...[...new Set(names)].map((name) => new Option(name, name)));
    this.#column.value = chosen;
  }

  /** Gives a `name`, `values`, an `index`, the `unit` of returns, and the `fields` of a request. */
  async load(work, wantsReturns) {
    if (this.dataset) {
      const { name, series, index, description } = this.dataset;
      const unit = description.includes("percent") ? "%" : "";
      return { name, values: series, index, unit, fields: { series: name } };
    }
    this.#loaded ??= await this.#readFile(work, wantsReturns);
    return this.#loaded;
  }

  async #readFile({ signal, stage }, wantsReturns) {
    stage("Reading the file");
    const readAs = (transform) => {
      const given = [
        ...new FormData(this.#overrides),
        ...this.#answers,
        ["column", this.#column.value],
        ["transform", transform],
      ];
      const query = new URLSearchParams(given.filter(([, value]) => value));
      return read(`series?${query}`, { method: "POST", body: this.#file, signal });
    };
    let answer = await readAs(this.#transform.value);
    if (!this.#transform.value && wantsReturns && looksLikePrices(answer.series)) {
      answer = await readAs("percent_log_returns");
    }
    const { series, index, read_as: how } = answer;
    this.#offerColumns([...how.columns, how.column], how.column);
    this.#transform.value = how.transform;
    byId("data-note").textContent = describe(answer);
    const unit = how.transform === "percent_log_returns" ? "%" : "";
    return {
      name: this.#file.name,
      values: series,
      index,
      unit,
      fields: { series, ...(index && { index }) },
    };
  }

  /** Buttons that settle what the service could not tell about the file. */
  remedies({ override, columns, sheets, choices }) {
    if (columns) this.#offerColumns(columns, "");
    const named = { column: this.#column, transform: this.#transform };
    const control = override && (named[override] ?? this.#overrides.elements[override]);
    if (choices) {
      const label = control ? `${control.labels[0].textContent.trim()} ` : "";
      return choices.slice(0, 40).map((value) =>
        button(label + value.replace(/_first$/, " first"), () => {
          if (control) control.value = value;
          else this.#answers.push([override, value]);
          this.#reread();
        }),
      );
    }
    if (!control) return [];
    const options = sheets?.map((name) => new Option(name, name)) ?? control.options;
    if (!options) {
      const open = () => {
        byId("reading").open = true;
        control.focus();
      };
      return [button(`Set “${control.labels[0].textContent.trim()}”`, open)];
    }
    const offered = [...options]
      .filter(({ value }) => value && value !== control.value)
      .slice(0, 40);
    return offered.map(({ text, value }) =>
      button(text, () => {
        control.value = value;
        control.dispatchEvent(new Event("change", { bubbles: true }));
      }),
    );
  }
}
