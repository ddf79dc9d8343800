import { apiKey, askForKey } from "./api.js";
import { byId } from "./dom.js";
import { startSampling } from "./sampling/view.js";
import { startSeries } from "./series/view.js";

const unstarted = { series: startSeries, sampling: startSampling };

function showView() {
  const chosen = location.hash === "#sampling" ? "sampling" : "series";
  for (const link of document.querySelectorAll("nav a")) {
    const name = link.hash.slice(1);
    link.ariaCurrent = name === chosen ? "page" : null;
    byId(`${name}-view`).hidden = name !== chosen;
  }
  unstarted[chosen]?.();
  delete unstarted[chosen];
}

// A browser would leave the page to open a file that is dropped on it.
for (const type of ["dragover", "drop"]) {
  addEventListener(
    type,
    (event) => event.dataTransfer.types.includes("Files") && event.preventDefault(),
  );
}
for (const form of document.querySelectorAll("main form")) form.onsubmit = () => false;
byId("change-key").hidden = !apiKey();
byId("change-key").onclick = async () => (await askForKey()) && location.reload();
addEventListener("hashchange", showView);
showView();
