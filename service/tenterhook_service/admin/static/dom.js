// Every node is built here, and strings become text nodes, so nothing that a caller sent is ever markup.

export function el(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

/** Redraws a part of the page without taking away the keyboard's place, or text that is being selected. */
export function show(id, ...children) {
  const place = document.getElementById(id);
  const next = el("div", {}, ...children);
  const selection = getSelection();
  if (next.innerHTML === place.innerHTML || (!selection.isCollapsed && place.contains(selection.anchorNode))) return;
  const buttons = () => [...place.querySelectorAll("button")];
  const position = buttons().indexOf(document.activeElement);
  const key = document.activeElement.dataset.key;
  place.replaceChildren(...next.childNodes);
  if (position < 0) return;
  const now = buttons();
  const same = [now[position], ...now].find((each) => each?.dataset.key === key);
  (same ?? now[Math.min(position, now.length - 1)])?.focus({ preventScroll: true });
}

/** Columns are [heading, a function from a row to its cell, a class]. */
export function table(rows, whenEmpty, columns) {
  if (!rows.length) return el("p", { class: "empty" }, whenEmpty);
  const heads = columns.map(([label, , kind]) => el("th", { scope: "col", class: kind }, label));
  const cells = (row) => columns.map(([label, cell, kind]) => el("td", { class: kind, "data-label": label }, cell(row)));
  return el("table", {}, el("thead", {}, el("tr", {}, heads)), el("tbody", {}, rows.map((row) => el("tr", {}, cells(row)))));
}

export function bar(share, tone) {
  const filled = el("i", {});
  filled.style.width = `${Math.round(Math.min(1, share) * 100)}%`;
  return el("span", { class: `bar ${tone ?? ""}` }, filled);
}

export const toned = (tone, text) => el("span", { class: tone }, text);
export const facts = (pairs) =>
  el("dl", { class: "facts" }, pairs.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value ?? "–")]));
