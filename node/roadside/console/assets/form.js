// The form that writes to the event log.

import { getElement, postJson, setText } from "./common.js";
import { formatDateTime, formatEvent, formatLocation, formatTime } from "./format.js";
import { fetchLog } from "./log.js";

const form = getElement("entry");
const TIME_FIELDS = ["start", "end"];
const LABELS = { cause: "Cause", intervention: "What was done", start: "Start", end: "End", outcome: "Cost", note: "Note" };
const FIELDS = Object.keys(LABELS);
const REDACTED_FIELDS = ["end", "outcome", "note"];

/**
 * Retains edits and their entry until saved or cancelled. Amends only an entry that the operator selected or just saved.
 * Calls `reloadAdvice()` after a save, and `onEditStart()` when an input receives focus.
 */
export class EventForm {
  initialValues = {}; // of the inputs, before any edit
  movedSensors = null; // the edited `sensors` of a logged entry
  heldForKey = null; // the `draft.key` for which the form shows a saved entry, or its status

  constructor(reloadAdvice, onEditStart) {
    this.reloadAdvice = reloadAdvice;
    form.oninput = () => this.setPinned(true);
    form.addEventListener("focusin", ({ target }) => target.matches("input") && onEditStart());
    getElement("cancel").onclick = () => this.resetToDraft();
    getElement("amend").onclick = () => this.amendEntry(this.context.loggedEntry);
    getElement("move").onclick = () => this.moveToSelection();
    form.onsubmit = (event) => {
      event.preventDefault();
      if (this.entry && !this.isSaving) this.saveEntry();
    };
  }

  /** `context` has the `draft` of a new entry, whose `key` identifies its subject, the problem's `loggedEntry` and the displayed `time`. */
  setContext(context) {
    const previous = this.context;
    this.context = context;
    const { draft } = context;
    if (previous && context.time !== previous.time && !this.isSaving) {
      if (!this.hasEdits()) this.resetToDraft();
      else if (this.entry.id) this.reloadRedactedFields();
    }
    // The operator may be about to type for the previous subject.
    const hasFocus = form.contains(document.activeElement) && document.activeElement.matches("input");
    if (hasFocus && this.entry && draft.key !== previous.draft.key) this.isPinned = true;
    if (!this.entry) this.loadEntry(draft, true);
    else if (!this.isPinned && this.heldForKey && this.heldForKey !== draft.key) this.resetToDraft();
    else if (!this.isPinned && !this.entry.id && !hasFocus) this.loadEntry(draft);
    this.updateControls();
  }

  /** Start editing the logged `event`, unless that would discard edits. */
  amendEntry(event) {
    if (this.hasEdits() || this.isSaving) {
      this.setStatus("Save or cancel this entry first.", true);
    } else {
      this.loadEntry(event);
      this.setPinned(true);
    }
    form.elements.cause.focus();
  }

  /** Stop showing the deleted `event`. Edits remain, and can be saved after an undo. */
  discardEntry({ id }) {
    if (!this.hasEdits() && (id === this.entry.id || this.heldForKey)) this.resetToDraft();
  }

  async saveEntry() {
    const { entry } = this;
    this.setSaving(true);
    try {
      const { expected, at, ...submitted } = this.buildRequest();
      const stored = await postJson("events", { ...submitted, expected, at });
      // At a past time the response omits this amendment.
      const saved = { ...stored, ...(at && submitted), key: entry.key };
      this.resetToDraft();
      // Further edits for the same problem amend this entry, so that they add no duplicate.
      if (entry.id || entry.problemId) this.loadEntry(saved);
      this.heldForKey = this.context.draft.key;
      this.setStatus(this.entry.id ? "Saved." : `Saved “${formatEvent(saved)}”, ${formatLocation(saved)}, ${formatTime(saved.start)}.`);
      this.reloadAdvice();
    } catch (error) {
      this.setStatus(`Not saved: ${error.message}`, true);
      if (entry.id) this.showConflicts(await this.fetchStoredEntry());
    }
    this.setSaving(false);
  }

  // No edit is possible during a save, since its response replaces the inputs' values.
  setSaving(isSaving) {
    this.isSaving = isSaving;
    this.isPinned ||= isSaving && Boolean(this.entry.id);
    for (const element of form.elements) element[element.matches("input") ? "readOnly" : "disabled"] = isSaving;
  }

  // With `keepInputs`, text that was typed before the first advice arrived remains as an edit.
  loadEntry(entry, keepInputs = false) {
    const typed = FIELDS.map((name) => [name, keepInputs && form.elements[name].value]).filter(([, value]) => value);
    [this.entry, this.movedSensors] = [entry, null];
    this.rebaseFields(FIELDS, entry);
    for (const [name, value] of typed) form.elements[name].value = value;
    this.updateControls();
  }

  // Copies the fields `names` from `source`, as both the input values and the `expected` values of the next save.
  rebaseFields(names, source) {
    for (const name of names) {
      this.entry = { ...this.entry, [name]: source[name] };
      form.elements[name].value = (TIME_FIELDS.includes(name) ? source[name]?.slice(0, 16) : source[name]) ?? "";
      this.initialValues[name] = form.elements[name].value;
    }
  }

  async reloadRedactedFields() {
    const [{ id }, { time }] = [this.entry, this.context];
    const getUneditedFields = () => REDACTED_FIELDS.filter((name) => !this.isEdited(name));
    this.rebaseFields(getUneditedFields(), {});
    const stored = await this.fetchStoredEntry();
    if (stored && id === this.entry.id && time === this.context.time) this.rebaseFields(getUneditedFields(), stored);
    this.updateControls();
  }

  // Assigns the entry to the selected problem or sensor, and retains the edits.
  moveToSelection() {
    const { draft } = this.context;
    if (this.entry.id) {
      this.movedSensors = draft.sensors;
      this.entry = { ...this.entry, key: draft.key };
    } else {
      this.entry = draft;
      if (!this.isEdited("start")) this.rebaseFields(["start"], draft);
    }
    this.setPinned(true);
  }

  updateControls() {
    const { isPinned, context: { draft, loggedEntry, time } } = this;
    const entry = { ...this.entry, sensors: this.movedSensors ?? this.entry.sensors };
    const isSelected = entry.key === draft.key || (entry.id && entry.id === loggedEntry?.id);
    setText("form-title", entry.id ? "Amend the record" : "Record what happened");
    setText("form-location", formatLocation(entry));
    getElement("mismatch").hidden = isSelected || (entry.id && !draft.problemId);
    setText("mismatch", `This entry is for ${formatLocation(entry)}, from ${formatDateTime(entry.start, draft.start)}, not for the current selection.`);
    getElement("move").hidden = entry.id ? entry.key === draft.key || String(entry.sensors) === String(draft.sensors) : isSelected;
    setText("move", `Move to ${formatLocation(draft)}`);
    getElement("cancel").hidden = !isPinned && !entry.id;
    setText("cancel", isPinned ? "Cancel" : "New entry");
    getElement("amend").hidden = Boolean(isPinned || entry.id || !loggedEntry);
    setText("amend", `Amend “${loggedEntry?.cause || loggedEntry?.intervention || "No cause given"}”`);
    getElement("redaction").hidden = !(entry.id && time && !entry.end);
  }

  isEdited(name) {
    return form.elements[name].value !== this.initialValues[name];
  }

  getEditedFields() {
    return FIELDS.filter((name) => this.isEdited(name));
  }

  hasEdits() {
    return Boolean(this.movedSensors || this.getEditedFields().length);
  }

  // Returns undefined if the entry is hidden at the displayed time, or the request fails.
  async fetchStoredEntry() {
    return (await fetchLog(this.context.time, { id: this.entry.id }).catch(() => {}))?.entries[0];
  }

  // An unedited time is not read from its input: its seconds and UTC offset disambiguate the repeated hour when DST ends.
  buildRequest() {
    const { entry } = this;
    const request = entry.id ? { id: entry.id, expected: {} } : { start: entry.start, sensors: entry.sensors };
    for (const name of this.getEditedFields()) {
      const { value } = form.elements[name];
      request[name] = name !== "outcome" ? value : value === "" ? null : Number(value);
      if (entry.id) request.expected[name] = entry[name];
    }
    if (this.movedSensors) [request.sensors, request.expected.sensors] = [this.movedSensors, entry.sensors];
    return { ...request, at: this.context.time };
  }

  // Reports the values that another operator `stored` and retains the edits, so that the next save overwrites them explicitly.
  showConflicts(stored) {
    if (!stored) return;
    const conflicts = this.getEditedFields().filter((name) => (stored[name] ?? "") !== (this.entry[name] ?? ""));
    const changes = conflicts.map((name) => `${LABELS[name]} is now “${(TIME_FIELDS.includes(name) && stored[name] ? formatDateTime(stored[name]) : stored[name]) ?? ""}”`);
    if (this.movedSensors && String(stored.sensors) !== String(this.entry.sensors)) changes.push(`It is now for ${formatLocation(stored)}`);
    if (!changes.length) return;
    const editedValues = conflicts.map((name) => form.elements[name].value);
    this.entry = { ...this.entry, sensors: stored.sensors };
    this.rebaseFields(FIELDS.filter((name) => conflicts.includes(name) || !this.isEdited(name)), stored);
    conflicts.forEach((name, index) => (form.elements[name].value = editedValues[index]));
    this.setStatus(`Not saved: someone else amended this entry. ${changes.join("; ")}. Save again to replace that, or cancel to keep it.`, true);
    this.reloadAdvice();
  }

  setPinned(isPinned) {
    [this.isPinned, this.heldForKey] = [isPinned, null];
    if (this.entry) this.updateControls();
    this.setStatus("");
  }

  resetToDraft() {
    this.setPinned(false);
    if (this.context) this.loadEntry(this.context.draft);
  }

  setStatus(text, isError = false) {
    setText("save-status", text);
    getElement("save-status").classList.toggle("error", isError);
  }
}
