// One map panel: a policy selector, a map and counters.

const formatInteger = (value) => Math.round(value).toLocaleString("en");

/** Calls `onChange` when the panel in `element` must be redrawn. */
class MapPanel {
  constructor(element, playback, onChange) {
    Object.assign(this, { element, playback, onChange, canvas: element.querySelector(".traffic"), select: element.querySelector("select") });
    this.select.onchange = () => this.loadRecording();
    const container = element.querySelector(".map");
    this.map = new RoadMap(container, { crs: L.CRS.Simple, zoom: -4, minZoom: -20, maxZoom: MAX_ZOOM, doubleClickZoom: true, maxBoundsViscosity: 1 });
    this.map.on("move resize", onChange).addControl(L.control.scale({ position: "topleft", imperial: false, maxWidth: 60 }));
    if (container.dataset.credit === "osm") this.map.attributionControl.addAttribution(OSM_CREDIT);
    // Without Ctrl or Meta the wheel scrolls the page, so Leaflet must not receive the event.
    element.addEventListener("wheel", (event) => event.ctrlKey || event.metaKey || event.stopPropagation(), { capture: true, passive: true });
  }

  async loadRecording() {
    const { selectedIndex } = this.select;
    const run = this.playback.runs[selectedIndex];
    const tables = await decodeTables(run.tables);
    if (selectedIndex !== this.select.selectedIndex) return; // superseded by a later selection
    this.recording = new Recording(run, tables, this.playback);
    this.#setText(".description", run.description);
    this.onChange();
  }

  drawFrame(timeS, scene) {
    const state = this.recording.getState(timeS);
    const { meanAwareness, congestedCount, congestedTimeS, receivedCount } = state;
    drawTraffic(this.canvas, this.map, scene, state);
    this.#setText("[data-count=awareness]", meanAwareness === null ? "No jams" : `${formatInteger(100 * meanAwareness)}%`);
    this.#setText("[data-count=congested]", formatInteger(congestedCount));
    this.#setText("[data-count=congested-time]", congestedTimeS < 3600 ? `${formatInteger(congestedTimeS / 60)} min` : `${(congestedTimeS / 3600).toFixed(1)} h`);
    this.#setText("[data-count=received]", formatInteger(receivedCount));
  }

  #setText(selector, text) {
    const element = this.element.querySelector(selector);
    if (element.textContent !== text) element.textContent = text;
  }
}
