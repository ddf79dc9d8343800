// The service's public API, with its key and its jobs.

import { byId } from "./dom.js";
import { newId } from "./store.js";

const POLL_MILLISECONDS = 200;
const RETRY_MILLISECONDS = 500;
const RETRIES = 40; // but a job is waited for until Cancel
const SILENCE_MILLISECONDS = 15_000; // after which a poll counts as lost
const GATEWAY_STATUSES = [502, 504];

/** An RFC 9457 problem, with members such as `code`, `line` and `override`. */
export class Problem extends Error {
  constructor(details) {
    super(details.detail);
    Object.assign(this, details);
  }
}

/** One that the page finds itself, in its controls. */
export const refusal = (detail) => new Problem({ detail, status: 422 });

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
      if (given) dispatchEvent(new Event("keygiven"));
    };
    dialog.showModal();
  });
  return keyQuestion;
}

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** The answer's body, by the `Response` method named in `as`. */
async function send(path, options, as) {
  const key = apiKey();
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(`v1/${path}`, { ...options, headers });
  if (response.ok) return response[as]();
  const { status } = response;
  if (status === 401) {
    const renewed =
      key !== apiKey() || (await askForKey(key ? "That key was refused." : undefined));
    if (renewed) return send(path, options, as);
  }
  const fallback = { status, detail: `The service answered ${status}.` };
  throw new Problem(await response.json().catch(() => fallback));
}

/** Any request here can be repeated safely, so it is when the connection drops. */
export async function read(path, work = {}, { as = "json", patient, poll, ...options } = {}) {
  for (let attempt = 1; ; attempt++) {
    const signals = [work.signal, poll && AbortSignal.timeout(SILENCE_MILLISECONDS)];
    try {
      const signal = AbortSignal.any(signals.filter(Boolean));
      const answer = await send(path, { ...options, signal }, as);
      work.onConnection?.(true);
      return answer;
    } catch (error) {
      work.signal?.throwIfAborted();
      const passing = GATEWAY_STATUSES.includes(error.status) || (patient && error.status === 503);
      if (error instanceof Problem && !passing) throw error;
      if (!patient && attempt > RETRIES)
        throw new Problem({ detail: "The service cannot be reached." });
      work.onConnection?.(false);
      await sleep(RETRY_MILLISECONDS);
    }
  }
}

export function post(request, headers = {}) {
  return {
    method: "POST",
    body: JSON.stringify(request),
    headers: { "Content-Type": "application/json", ...headers },
  };
}

async function runDirectly(task, request, work) {
  const result = await read(task, work, post(request));
  const fetchAs = (format) =>
    read(`${task}?format=${format}`, {}, { ...post(request), as: "blob" });
  return { result, fetchAs };
}

async function runAsJob(task, request, work, key) {
  const headers = { Prefer: "respond-async", "Idempotency-Key": key ?? newId() };
  // The submission is not aborted: without its answer, the job could not be cancelled.
  let job = await read(task, { onConnection: work.onConnection }, post(request, headers));
  const path = `jobs/${job.id}`;
  // A job that has just ended cannot be cancelled, and need not be.
  const cancel = () =>
    read(`${path}/cancel`, {}, { method: "POST", keepalive: true }).catch(() => {});
  if (!key) addEventListener("pagehide", cancel);
  try {
    while (job.status === "queued" || job.status === "running") {
      await sleep(POLL_MILLISECONDS);
      job = await read(path, work, { patient: true, poll: true });
      work.onProgress(job.status === "queued" ? null : job.progress);
    }
  } catch (error) {
    if (work.signal.aborted) cancel();
    throw error;
  } finally {
    removeEventListener("pagehide", cancel);
  }
  if (job.status !== "succeeded")
    throw new Problem({ ended: true, ...(job.error ?? { detail: "The job was cancelled." }) });
  const result = await read(`${path}/result`, work, { patient: true });
  return {
    result,
    fetchAs: (format) => read(`${path}/result?format=${format}`, {}, { as: "blob" }),
  };
}

/**
 * Gives the `result` of a request that has its seed, and `fetchAs(format)`. `long` work is a job.
 * One with a `key` outlives the page, and the same key finds it again.
 */
export async function compute(task, request, work, { long, key } = {}) {
  const run = await (long ? runAsJob : runDirectly)(task, request, work, key).catch((error) => {
    if (long || error.code !== "work_limit") throw error;
    return runAsJob(task, request, work);
  });
  work.signal.throwIfAborted();
  return { ...run, task, request };
}
