// What the page keeps over a reload. Each tab has its own work, and a new tab starts from the latest.
// Where the browser refuses storage, the page works without it.

const ITEM = `smc-playground-1:${location.pathname}`;
const MOST_FILES = 8; // of all tabs together

function restore() {
  try {
    return JSON.parse(sessionStorage.getItem(ITEM) ?? localStorage.getItem(ITEM)) ?? {};
  } catch {
    return {};
  }
}

let work = restore();

/** The plain object that is kept under `name`. Change it, then call `save`. */
export const kept = (name, first) => (work[name] = { ...first, ...work[name] });

export function save() {
  try {
    if (!work) return;
    for (const storage of [sessionStorage, localStorage])
      storage.setItem(ITEM, JSON.stringify(work));
  } catch {
    // Full or forbidden.
  }
}

/** Those made later sort later. */
export const newId = () => `${Date.now()}-${crypto.getRandomValues(new Uint32Array(2)).join("-")}`;

/** Runs `action(store)`, and gives the result of the request that it returns, if any. */
function withFiles(action) {
  return new Promise((resolve, reject) => {
    const opening = indexedDB.open(ITEM);
    opening.onupgradeneeded = () => opening.result.createObjectStore("files");
    opening.onerror = reject;
    opening.onsuccess = () => {
      const transaction = opening.result.transaction("files", "readwrite");
      const request = action(transaction.objectStore("files"));
      transaction.oncomplete = () => resolve(request?.result);
      transaction.onabort = reject;
      opening.result.close();
    };
  }).catch(() => undefined);
}

export const keptFile = (id) => withFiles((store) => store.get(id));

export function keepFile(id, bytes) {
  return withFiles((store) => {
    store.put(bytes, id);
    store.getAllKeys().onsuccess = ({ target }) =>
      target.result.slice(0, -MOST_FILES).forEach((old) => store.delete(old));
  });
}

export async function forgetAll() {
  work = null;
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(ITEM);
  await withFiles((store) => store.clear());
}

/** Sets these controls from `values`, by name, and gives a function that reads them back into it. */
export function keepControls(controls, values) {
  for (const control of controls) control.value = values[control.name] ?? control.value;
  return () => controls.forEach((control) => (values[control.name] = control.value));
}
