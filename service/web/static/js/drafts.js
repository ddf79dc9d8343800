// A text area with a menu of presets. Editing a preset starts a draft, which stays in the menu.

export class Drafts {
  #select;
  #editor;
  #presets;
  #state;

  /** `presets` maps names to texts. `state` is kept: the `chosen` name, and `drafts` by name. */
  constructor(select, editor, presets, state) {
    [this.#select, this.#editor, this.#presets, this.#state] = [select, editor, presets, state];
    select.append(
      ...[...presets.keys(), ...Object.keys(state.drafts)].map((name) => new Option(name)),
    );
    this.choose(presets.has(state.chosen) || this.isDraft ? state.chosen : select.value);
  }

  get name() {
    return this.#state.chosen;
  }

  get isDraft() {
    return Object.hasOwn(this.#state.drafts, this.name);
  }

  choose(name) {
    this.#state.chosen = this.#select.value = name;
    this.#editor.value = this.#state.drafts[name] ?? this.#presets.get(name);
  }

  /** Takes in what was typed. */
  edit() {
    const { drafts } = this.#state;
    if (!this.isDraft) {
      const stem = `${this.name}, edited`;
      const earlier = Object.keys(drafts).filter((name) => name.startsWith(stem)).length;
      const name = earlier ? `${stem} (${earlier + 1})` : stem;
      this.#select.append(new Option(name));
      this.#state.chosen = this.#select.value = name;
    }
    drafts[this.name] = this.#editor.value;
  }
}
