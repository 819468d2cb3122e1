// The table of devices, with its filters.

import { createElement, getElement, setText } from "./common.js";

const PAGE_ROWS = 100;
const STATE_LABELS = { silent: "Silent", never_seen: "Never seen", online: "Online", revoked: "Revoked" };
const DESTINATION_LABELS = { sent: "sent", accepted: "received", refused: "refused", no_reply: "no reply" };
const AGE_UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];

/** Return `ageS` in its largest whole unit, such as "3 min ago". */
export function formatAge(ageS) {
  const [unit, unitS] = AGE_UNITS.find(([, unitS]) => ageS >= unitS) ?? AGE_UNITS.at(-1);
  return `${Math.max(Math.floor(ageS / unitS), 0)} ${unit} ago`;
}

function createRow(device, status) {
  const { state, destination, manifest_version: version, update } = device;
  const createCell = (isWarning, ...children) => createElement(isWarning && state !== "revoked" ? "td.warning" : "td", ...children);
  const createNote = (text) => text && createElement("div.muted", text);
  const contact = device.last_contact_s === null ? "never" : formatAge(status.time_s - device.last_contact_s);
  const updateNote = device.missing_bytes ? `${(device.missing_bytes / 1e6).toFixed(1)} MB to fetch` : `update ${update}`;
  const contactCell = createCell(state !== "online", contact);
  contactCell.title = device.last_contact ?? "";
  return createElement(
    `tr.${state}`,
    createCell(false, device.name, createNote(state === "revoked" ? "revoked" : device.enrolled ? device.canary && "canary" : "not enrolled")),
    contactCell,
    createCell(false, device.release),
    createCell(device.map !== status.map && status.map && !device.canary, device.map?.slice(0, 8)),
    createCell(version !== status.manifest_version, version && String(version), createNote(update && update !== "current" && state !== "revoked" && updateNote)),
    createCell(
      ["refused", "no_reply"].includes(destination?.state),
      destination && DESTINATION_LABELS[destination.state],
      createNote(destination && formatAge(status.time_s - Date.parse(destination.sent) / 1000)),
    ),
    createCell(true, ...Object.entries(device.warnings).map((entry) => createElement("div", entry.join(": ")))),
  );
}

/** Renders only the first rows that match, so that a large fleet stays responsive. */
export class DeviceList {
  #buttons = new Map();
  #fleet = null;
  #state = null;
  #rowCount = PAGE_ROWS;

  constructor() {
    for (const state of Object.keys(STATE_LABELS)) {
      const button = createElement("button", STATE_LABELS[state]);
      button.onclick = () => this.#setFilter(this.#state === state ? null : state);
      this.#buttons.set(state, button);
    }
    getElement("states").append(...this.#buttons.values());
    getElement("filter").oninput = () => this.#setFilter(this.#state);
    getElement("more").onclick = () => {
      this.#rowCount += PAGE_ROWS;
      this.#render();
    };
  }

  /** Show `fleet`, the response of /api/devices. */
  setFleet(fleet) {
    this.#fleet = fleet;
    this.#render();
  }

  #setFilter(state) {
    this.#state = state;
    this.#rowCount = PAGE_ROWS;
    this.#render();
  }

  #render() {
    if (!this.#fleet) return;
    const { status, devices } = this.#fleet;
    for (const [state, button] of this.#buttons) {
      button.textContent = `${STATE_LABELS[state]} ${status.devices[state]}`;
      button.ariaPressed = state === this.#state;
    }
    const query = getElement("filter").value.trim().toLowerCase();
    const getText = (device) => [device.name, device.release, device.map, ...Object.entries(device.warnings).flat()].join(" ").toLowerCase();
    const matches = devices.filter((device) => (!this.#state || device.state === this.#state) && (!query || getText(device).includes(query)));
    getElement("rows").replaceChildren(...matches.slice(0, this.#rowCount).map((device) => createRow(device, status)));
    getElement("more").hidden = matches.length <= this.#rowCount;
    setText("more", `Show more (${matches.length - this.#rowCount} left)`);
    setText("empty", matches.length ? "" : devices.length ? "No device matches." : "No devices yet. Add one with “roadword fleet enroll”.");
  }
}
