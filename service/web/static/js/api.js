// The service's public API, with its key and its jobs.

import { byId } from "./dom.js";

const POLL_MILLISECONDS = 200;

/** An RFC 9457 problem, with members such as `code`, `line` and `override`. */
export class Problem extends Error {
  constructor(details) {
    super(details.detail);
    Object.assign(this, details);
  }
}

export const apiKey = () => sessionStorage.getItem("api-key");
let keyQuestion = null;

/** Resolves to whether a key was given. Requests that are refused together share one question. */
export function askForKey(note = "It is kept until this tab is closed.") {
  keyQuestion ??= new Promise((resolve) => {
    const dialog = byId("key-dialog");
    byId("key-note").textContent = note;
    byId("change-key").hidden = false;
    dialog.returnValue = byId("key").value = "";
    dialog.onclose = () => {
      const given = dialog.returnValue === "use";
      if (given) sessionStorage.setItem("api-key", byId("key").value.trim());
      keyQuestion = null;
      resolve(given);
    };
    dialog.showModal();
  });
  return keyQuestion;
}

export async function call(path, options = {}) {
  const key = apiKey();
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(`v1/${path}`, { ...options, headers }).catch((error) => {
    throw error instanceof TypeError
      ? new Problem({ detail: "The service cannot be reached." })
      : error;
  });
  if (response.ok) return response;
  if (response.status === 401) {
    const renewed =
      key !== apiKey() || (await askForKey(key ? "That key was refused." : undefined));
    if (renewed) return call(path, options);
  }
  const fallback = { detail: `The service answered ${response.status}.` };
  throw new Problem(await response.json().catch(() => fallback));
}

export const read = async (path, options) => (await call(path, options)).json();

function post(request, headers = {}) {
  return {
    method: "POST",
    body: JSON.stringify(request),
    headers: { "Content-Type": "application/json", ...headers },
  };
}

async function runDirectly(task, request, { signal }) {
  const result = await read(task, { ...post(request), signal });
  const seeded = { ...request, seed: result.seed };
  return { result, fetchAs: (format) => call(`${task}?format=${format}`, post(seeded)) };
}

async function runAsJob(task, request, { signal, onProgress }) {
  // The submission is not aborted: without its answer, the job could not be cancelled.
  let job = await read(task, post(request, { Prefer: "respond-async" }));
  const path = `jobs/${job.id}`;
  // A job that has just ended cannot be cancelled, and need not be.
  const cancel = () => call(`${path}/cancel`, { method: "POST", keepalive: true }).catch(() => {});
  addEventListener("pagehide", cancel);
  try {
    do {
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
      job = await read(path, { signal });
      onProgress(job.status === "queued" ? null : job.progress);
    } while (job.status === "queued" || job.status === "running");
  } catch (error) {
    cancel();
    throw error;
  } finally {
    removeEventListener("pagehide", cancel);
  }
  if (job.status !== "succeeded")
    throw new Problem(job.error ?? { detail: "The job was cancelled." });
  const result = await read(`${path}/result`, { signal });
  return { result, fetchAs: (format) => call(`${path}/result?format=${format}`) };
}

/** Gives the `result`, the `request` with its seed, and `fetchAs(format)`. */
export async function compute(task, request, work, long) {
  const run = await (long ? runAsJob : runDirectly)(task, request, work).catch((error) => {
    if (long || error.code !== "work_limit") throw error;
    return runAsJob(task, request, work);
  });
  work.signal.throwIfAborted();
  return { ...run, task, request: { ...request, seed: run.result.seed } };
}
