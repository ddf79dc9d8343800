// A view's right-hand side: one piece of work at a time, with its progress, its error or its cards.

import { button, element } from "./dom.js";

const QUIET_MILLISECONDS = 300; // quicker work shows no progress bar

export class Output {
  #controller = null;
  #label = element("span", { role: "status" });
  #bar = element("progress", { max: 1, ariaLabel: "Progress" });
  #activity = element("div", { className: "activity", hidden: true });
  #message = element("div", { role: "alert" });
  #cards = element("div", { className: "cards" });

  constructor(root) {
    this.root = root;
    this.#activity.append(
      this.#label,
      this.#bar,
      button("Cancel", () => this.#cancel()),
    );
    root.append(this.#activity, this.#message, this.#cards);
  }

  #cancel() {
    this.#controller?.abort();
    this.#activity.hidden = true;
    this.tell("Cancelled.", "caution");
  }

  #progress(done) {
    if (done == null) this.#bar.removeAttribute("value");
    else this.#bar.value = done;
  }

  /** Runs `action(work)` in place of whatever is running. */
  async run(action, onError = (error) => this.tell(error.message)) {
    this.#controller?.abort();
    const controller = (this.#controller = new AbortController());
    const { signal } = controller;
    const timer = setTimeout(
      () => signal.aborted || (this.#activity.hidden = false),
      QUIET_MILLISECONDS,
    );
    const stage = (label) => {
      this.#label.textContent = label;
      this.#progress(null);
    };
    this.#cards.classList.add("stale");
    try {
      await action({ signal, stage, onProgress: (done) => this.#progress(done) });
    } catch (error) {
      if (!signal.aborted) onError(error);
    } finally {
      clearTimeout(timer);
      if (this.#controller === controller) this.#activity.hidden = true;
    }
  }

  tell(text, tone = "error", choices = []) {
    const buttons = choices.length > 0 && element("div", { className: "buttons" }, choices);
    this.#message.replaceChildren(element("div", { className: `notice ${tone}` }, text, buttons));
  }

  show(...cards) {
    this.#message.replaceChildren();
    this.#cards.classList.remove("stale");
    this.#cards.replaceChildren(...cards.filter(Boolean));
  }

  /** On a narrow screen the output lies below the settings. */
  reveal() {
    const { top } = this.root.getBoundingClientRect();
    if (top < 0 || top > innerHeight / 2) this.root.scrollIntoView();
  }
}
