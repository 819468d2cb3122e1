// The event log's panel: paging, search, deletion and undo.

import { createElement, fetchJson, getElement, postJson, setText } from "./common.js";
import { createButton, createMutedText, createPlaceholder, renderIfChanged } from "./dom.js";
import { formatDateTime, formatEvent, formatLocation } from "./format.js";

const PAGE_SIZE = 6;
const SEARCH_DELAY_MS = 200;

/** Return the page of the log at `time` (null for live) that the other query `parameters` select. */
export const fetchLog = (time, parameters) => fetchJson(`events?${new URLSearchParams({ ...parameters, ...(time && { at: time }) })}`, { signal: null });

/** Calls `onAmend(event)` for a click on an entry, `onDelete(event)` after a deletion, and `reloadAdvice()` after any change. */
export class LogPanel {
  #offset = 0;
  #latestRequestId = 0;
  #deletedEvents = []; // the undo stack
  #advice;
  #callbacks;

  constructor(callbacks) {
    this.#callbacks = callbacks;
    let timer;
    getElement("log-search").oninput = () => {
      clearTimeout(timer);
      timer = setTimeout(() => this.#loadPage(0), SEARCH_DELAY_MS);
    };
    getElement("log-newer").onclick = () => this.#loadPage(Math.max(this.#offset - PAGE_SIZE, 0));
    getElement("log-older").onclick = () => this.#loadPage(this.#offset + PAGE_SIZE);
    getElement("undo").onclick = () => this.#restoreEvent(this.#deletedEvents.at(-1));
  }

  /** Reload the current page as of the time of `advice`, or the first page if that time has changed. */
  setAdvice(advice) {
    const offset = advice.requestedTime === this.#advice?.requestedTime ? this.#offset : 0;
    this.#advice = advice;
    return this.#loadPage(offset);
  }

  async #loadPage(offset) {
    if (!this.#advice) return;
    const [requestId, search] = [++this.#latestRequestId, getElement("log-search").value.trim()];
    this.#offset = offset;
    const { entries = [], total = 0, error } = await fetchLog(this.#advice.requestedTime, { search, offset, limit: PAGE_SIZE }).catch((error) => ({ error }));
    if (requestId !== this.#latestRequestId) return;
    if (offset && offset >= total && !error) return this.#loadPage(Math.max(Math.ceil(total / PAGE_SIZE) - 1, 0) * PAGE_SIZE);
    const placeholder = error ? `The log is unavailable: ${error.message}` : search ? "No entry matches." : "Nothing is logged yet.";
    renderIfChanged("log", [entries, placeholder, this.#advice.at.slice(0, 4)], () =>
      (entries.length ? entries.map((event) => this.#createEntry(event)) : createPlaceholder(placeholder)));
    setText("log-range", total ? `${offset + 1}–${offset + entries.length} of ${total.toLocaleString("en")}` : "");
    getElement("log-pager").hidden = total <= PAGE_SIZE;
    getElement("log-newer").disabled = !offset;
    getElement("log-older").disabled = offset + PAGE_SIZE >= total;
  }

  #createEntry(event) {
    const title = formatEvent(event) || "No cause given";
    return createElement("div.log-entry",
      createButton("list-item", null, () => this.#callbacks.onAmend(event), createElement("span", title),
        createMutedText(`${formatDateTime(event.start, this.#advice.at)} · ${formatLocation(event)}`),
        event.note && createElement("span.muted.note", event.note)),
      Object.assign(createButton("delete", null, () => this.#deleteEvent(event), "×"), { ariaLabel: `Delete “${title}”`, title: "Delete" }));
  }

  async #deleteEvent(event) {
    if (!(await this.#postChange("delete", event))) return;
    this.#deletedEvents = [...this.#deletedEvents.filter(({ id }) => id !== event.id), event];
    this.#callbacks.onDelete(event);
    this.#finishChange();
    getElement("undo").focus();
  }

  async #restoreEvent(event) {
    if (!(await this.#postChange("restore", event))) return;
    this.#deletedEvents = this.#deletedEvents.filter(({ id }) => id !== event.id);
    this.#finishChange();
  }

  // Returns true on success.
  async #postChange(action, { id }) {
    const message = await postJson(`events/${action}`, { id }).then(() => "", (error) => `Could not ${action} the entry: ${error.message}`);
    setText("log-error", message);
    return !message;
  }

  #finishChange() {
    const event = this.#deletedEvents.at(-1);
    getElement("undo-notice").hidden = !event;
    setText("undo-message", event ? `Deleted “${formatEvent(event) || "No cause given"}”, ${formatDateTime(event.start, this.#advice.at)}.` : "");
    this.#loadPage(this.#offset);
    this.#callbacks.reloadAdvice();
  }
}
