export const byId = (id) => document.getElementById(id);

/** Children that are strings become text nodes, so nothing from a user is ever parsed as HTML. */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

export function button(label, onclick, className = "") {
  return element("button", { type: "button", className, onclick }, label);
}

export const labelOf = (control) => control.labels[0].firstChild.textContent.trim();
