// API and DOM helpers shared by the vehicle's page and the console.

const REQUEST_TIMEOUT_MS = 10000;

/** Return the element with this `id`. */
export const getElement = (id) => document.getElementById(id);
/** Return `count` followed by `noun`, pluralized. */
export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
/** Resolve after `delayMs`. */
export const sleep = (delayMs) => new Promise((resolve) => setTimeout(resolve, delayMs));

/** Fetch `api/path` with the fetch `options`. Return the JSON body, or throw the API's error with its `status`. */
export async function fetchJson(path, options) {
  // fetch rejects a URL that contains credentials, as location.href may.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS), ...options });
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status });
  return body;
}

/** POST `body` as JSON to `api/path` with no timeout, and return the response body. */
export const postJson = (path, body) => fetchJson(path, { method: "POST", body: JSON.stringify(body), signal: null });

/** Create an element from a `selector` such as "p.muted". Strings become text nodes; falsy `children` are skipped. */
export function createElement(selector, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName);
  element.classList.add(...classNames);
  element.append(...children.filter(Boolean));
  return element;
}

/** Set the text of element `id` only if it differs, so that a live region is not announced again. */
export function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

/** List the `warnings` of /api/status in the element `id`. */
export function renderWarnings(warnings, id = "warnings") {
  getElement(id).replaceChildren(...Object.entries(warnings).map((entry) => createElement("li", entry.join(": "))));
}
