// Runs one fit at a time, as a job that outlives a reload and any edit that leaves its request alone.

import { compute } from "../api.js";
import { newId, save } from "../store.js";

export class Fitter {
  #current = null;
  #watcher = null; // the work that shows the progress

  /** Cancels the fit if it still runs. */
  stop() {
    if (!this.#current || this.#current.finished) return;
    this.#current.controller.abort();
    delete this.#current.kept.job; // its key would find a cancelled job
    this.#current = null;
  }

  /** Gives the run. `kept` is a kept object, which gets the key that finds the `job` again. */
  fit(work, request, series, kept) {
    const asked = JSON.stringify([request, series.key, series.taken]);
    work.stage("Fitting");
    this.#watcher = work;
    if (this.#current?.asked !== asked) {
      this.stop();
      if (kept.job?.asked !== asked) kept.job = { asked, key: newId() };
      save();
      this.#current = { asked, kept, controller: new AbortController() };
      this.#current.run = this.#run(this.#current, { ...request, ...series.fields }, series.name);
    }
    return this.#current.run;
  }

  async #run(fit, request, name) {
    const watched = (event) => (value) =>
      this.#watcher.signal.aborted || this.#watcher[event](value);
    const { signal } = fit.controller;
    const work = {
      signal,
      onProgress: watched("onProgress"),
      onConnection: watched("onConnection"),
    };
    try {
      const run = await compute("fit", request, work, { long: true, key: fit.kept.job.key });
      fit.finished = true;
      return { ...run, name };
    } catch (error) {
      if (this.#current === fit) {
        this.#current = null;
        if (error.ended || error.status === 422) delete fit.kept.job;
      }
      throw error;
    }
  }
}
