// A view's results: one piece of work at a time, with its progress, its error or its cards.

import { button, element } from "./dom.js";
import { save } from "./store.js";
import { inPageWords } from "./wording.js";

const BAD_INPUT = [413, 422]; // statuses that another try would get again
const QUIET_MILLISECONDS = 300; // quicker work shows no progress bar
const PAUSE_MILLISECONDS = 450; // in typing, after which the results follow

export class Output {
  #label = element("span", { role: "status" });
  #bar = element("progress", { max: 1, ariaLabel: "Progress" });
  #activity = element("div", { className: "activity", hidden: true });
  #message = element("div", { role: "alert", className: "message" });
  #cards = element("div", { className: "cards" });
  #controller = null;
  #pause = null;
  #lastFocus = null;
  #awaitsKey = false;

  /** `action(work)` makes the results from the controls; `remedies(error)` gives buttons. */
  constructor(root, action, { remedies = () => [], onCancel = () => {} } = {}) {
    Object.assign(this, { root, action, remedies, onCancel });
    this.settings = root.parentElement.querySelector(".settings");
    this.settings.addEventListener("focusin", ({ target }) => (this.#lastFocus = target));
    this.#activity.append(
      this.#label,
      this.#bar,
      button("Cancel", () => this.#cancel()),
    );
    root.append(this.#activity, this.#message, this.#cards);
    addEventListener("keygiven", () => this.#awaitsKey && this.run());
    // Leaving the page ends its requests, even if the browser keeps the page for Back.
    addEventListener("pageshow", ({ persisted }) => persisted && this.#isStale && this.run());
  }

  get #isStale() {
    return this.#cards.classList.contains("stale") || !this.#cards.firstChild;
  }

  /** Focus would otherwise fall back to the top of the page when `part` goes. */
  #rescueFocus(part) {
    if (!part.contains(document.activeElement)) return;
    const last = this.#lastFocus?.isConnected && this.#lastFocus;
    (last || this.settings.querySelector("button")).focus({ preventScroll: true });
  }

  /** On a narrow screen the settings lie below, and must not move under a finger. */
  #change(part, ...children) {
    this.#rescueFocus(part);
    const top = () => this.settings.getBoundingClientRect().top;
    const before = top();
    part.replaceChildren(...children);
    if (scrollY > 0 && before < innerHeight / 2) scrollBy(0, top() - before);
  }

  #stop() {
    clearTimeout(this.#pause);
    this.#controller?.abort();
    this.#rescueFocus(this.#activity);
    this.#activity.hidden = true;
    this.#awaitsKey = false;
  }

  #cancel() {
    this.outdate();
    this.onCancel();
    save();
    this.#tell("Cancelled.", "caution", [button("Run again", () => this.run())]);
  }

  #tell(text, tone, choices) {
    const buttons = choices.length > 0 && element("div", { className: "buttons" }, choices);
    this.#change(this.#message, element("div", { className: `notice ${tone}` }, text, buttons));
  }

  #markStale() {
    this.#cards.classList.add("stale");
    for (const header of this.#cards.querySelectorAll("header")) {
      const badge = header.querySelector(".badge");
      Object.assign(badge, { className: "badge caution", textContent: "Out of date", title: "" });
      header.querySelector(".buttons").classList.add("withdrawn");
    }
  }

  /** The controls have changed, so neither the cards nor the running work belong to them. */
  outdate() {
    this.#stop();
    this.#markStale();
    this.#change(this.#message);
    save();
  }

  /** Runs when the typing pauses. */
  runSoon() {
    this.outdate();
    this.#pause = setTimeout(() => this.run(), PAUSE_MILLISECONDS);
  }

  /** With `live`, as under a slider, the cards are left alone for the moment that it should take. */
  async run({ live = false, reveal = false } = {}) {
    if (live) this.#stop();
    else this.outdate();
    const controller = (this.#controller = new AbortController());
    const { signal } = controller;
    const timer = setTimeout(() => {
      if (signal.aborted) return;
      this.#activity.hidden = false;
      this.#markStale();
    }, QUIET_MILLISECONDS);
    let stageName = "";
    const work = {
      signal,
      stage: (name) => {
        signal.throwIfAborted();
        this.#label.textContent = stageName = name;
        work.onProgress(null);
      },
      onProgress: (done) =>
        done == null ? this.#bar.removeAttribute("value") : (this.#bar.value = done),
      onConnection: (up) =>
        (this.#label.textContent = up ? stageName : "No connection. Trying again"),
      show: (...cards) => {
        signal.throwIfAborted();
        this.#cards.classList.remove("stale");
        this.#change(this.#message);
        this.#change(this.#cards, ...cards.filter(Boolean));
        if (reveal) this.#reveal();
      },
    };
    try {
      await this.action(work);
      if (!signal.aborted) this.#stop();
    } catch (error) {
      if (!signal.aborted) this.#fail(error, live);
    } finally {
      clearTimeout(timer);
      save();
    }
  }

  #fail(error, live) {
    this.#stop();
    if (live) this.#markStale();
    this.#awaitsKey = error.status === 401;
    const again = button(this.#awaitsKey ? "Enter the key" : "Try again", () => this.run());
    const choices = BAD_INPUT.includes(error.status) ? this.remedies(error) : [again];
    const text = this.#awaitsKey ? "This service needs an API key." : inPageWords(error.message);
    this.#tell(text, "error", choices);
  }

  #reveal() {
    const { top } = this.#cards.getBoundingClientRect();
    if (top < 0 || top > innerHeight / 2) this.#cards.scrollIntoView();
  }
}
