// A result's frame: its verdict, its figures and its exports.

import { apiKey } from "./api.js";
import { button, byId, element } from "./dom.js";
import { inPageWords } from "./wording.js";

function asCurl({ task, request }) {
  const url = new URL(`v1/${task}`, location.href).href.replaceAll("'", "%27");
  const key = apiKey() ? ` -H "Authorization: Bearer $SMC_API_KEY"` : "";
  // A quoted here-document is taken literally, and may be longer than a command's arguments.
  const command = `curl '${url}'${key} -H 'Content-Type: application/json' --data-binary @-`;
  return `${command} <<'JSON'\n${JSON.stringify(request)}\nJSON\n`;
}

async function copyCurl(run) {
  const text = (byId("curl").value = asCurl(run));
  try {
    await navigator.clipboard.writeText(text);
    byId("curl-note").textContent = "Copied to the clipboard. It gives the same numbers.";
  } catch {
    byId("curl-note").textContent = "The browser keeps the clipboard closed, so copy it from here.";
  }
  byId("curl-dialog").showModal();
}

async function download(run, format) {
  const href = URL.createObjectURL(await run.fetchAs(format));
  const name = [run.name?.replace(/\.(csv|tsv|txt|xlsx)$/i, ""), run.task]
    .filter(Boolean)
    .join("-");
  element("a", { href, download: `${name}.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function exportButtons(run) {
  const failure = element("span", { className: "line-error", role: "alert" });
  const downloads = ["csv", "png", "svg"].map((format) => {
    const save = async () => {
      failure.textContent = "";
      await download(run, format).catch((error) => (failure.textContent = error.message));
    };
    const name = format.toUpperCase();
    return Object.assign(button(name, save, "quiet"), { ariaLabel: `Download ${name}` });
  });
  const curl = button("Copy as curl", () => copyCurl(run), "quiet");
  return element("div", { className: "buttons" }, failure, downloads, curl);
}

/** `run` is from `compute`, and may have the `name` of its series. */
export function card(title, run, ...content) {
  const { reliable, problems } = run.result.diagnostics;
  const [verdict, tone] = reliable ? ["Reliable", "good"] : ["Unreliable", "error"];
  const badge = element("span", { className: `badge ${tone}` }, verdict);
  badge.title = "Whether the Monte Carlo error bars can be trusted";
  const notice = element(
    "div",
    { className: `notice ${reliable ? "caution" : "error"}` },
    problems.map((problem) => element("p", {}, inPageWords(problem.message))),
  );
  const header = element("header", {}, element("h2", {}, title), badge, exportButtons(run));
  return element(
    "section",
    { className: "card" },
    header,
    problems.length > 0 && notice,
    ...content,
  );
}

/** From entries of [name, value, note]. */
export function tiles(entries) {
  const tile = ([name, value, note]) =>
    element(
      "div",
      {},
      element("dt", {}, name),
      element("dd", { className: "value" }, value),
      element("dd", { className: "note" }, note),
    );
  return element("dl", { className: "tiles" }, entries.filter(Boolean).map(tile));
}

export function table(headings, rows) {
  const head = element(
    "tr",
    {},
    headings.map((text) => element("th", { scope: "col" }, text)),
  );
  const body = rows.map(([name, ...cells]) =>
    element(
      "tr",
      {},
      element("th", { scope: "row" }, name),
      cells.map((text) => element("td", {}, text)),
    ),
  );
  const parts = [element("thead", {}, head), element("tbody", {}, body)];
  return element("div", { className: "scroll" }, element("table", { className: "figures" }, parts));
}

export const multiples = (charts) => element("div", { className: "multiples" }, charts);
