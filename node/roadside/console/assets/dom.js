// DOM builders of the console. Strings only become text nodes, so user input is never parsed as HTML.

import { createElement, getElement } from "./common.js";

const renderedKeys = new Map();

/** Set the children of element `id` to `build()`, unless `data` is unchanged: this preserves scroll and open state. */
export function renderIfChanged(id, data, build) {
  const key = JSON.stringify(data);
  if (renderedKeys.get(id) === key) return;
  const parent = getElement(id);
  const focusIndex = [...parent.querySelectorAll("button")].indexOf(document.activeElement);
  renderedKeys.set(id, key);
  parent.replaceChildren(...[build()].flat().filter(Boolean));
  parent.querySelectorAll("button")[focusIndex]?.focus({ preventScroll: true });
}

/** Create a button with dot-separated `classNames`. `ariaPressed` is null unless it is a toggle. */
export const createButton = (classNames, ariaPressed, onclick, ...children) =>
  Object.assign(createElement(`button.${classNames}`, ...children), { onclick, ariaPressed, type: "button" });
/** Create the paragraph of `text` that replaces missing content. */
export const createPlaceholder = (text) => createElement("p.empty", text);
/** Create a span of secondary `text`. */
export const createMutedText = (text) => createElement("span.muted", text);

/** Create a table from `headers` and `rows` of strings or nodes. */
export function createTable(headers, rows) {
  const createRow = (tagName, cells) => createElement("tr", ...cells.map((cell) => createElement(tagName, cell)));
  return createElement("table", createRow("th", headers), ...rows.map((row) => createRow("td", row)));
}
