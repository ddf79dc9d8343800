import { apiKey, askForKey } from "./api.js";
import { byId } from "./dom.js";
import { startSampling } from "./sampling/view.js";
import { startSeries, takeFile } from "./series/view.js";
import { forgetAll } from "./store.js";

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
const view = byId("series-view");
view.ondragover = () => view.classList.add("dragging");
view.ondragleave = () => view.classList.remove("dragging");
addEventListener("drop", ({ dataTransfer: { files } }) => {
  view.classList.remove("dragging");
  if (files.length === 0) return;
  location.hash = "series";
  takeFile(files[0]);
});
for (const form of document.querySelectorAll("main form")) form.onsubmit = () => false;
byId("change-key").hidden = !apiKey();
byId("change-key").onclick = () => askForKey();
byId("start-over").onclick = async () => {
  if (!confirm("Remove your files, equations and values from this browser?")) return;
  await forgetAll();
  location.reload();
};
addEventListener("hashchange", showView);
showView();
