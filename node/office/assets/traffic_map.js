// The map of live and typical travel times, and of positions if they are turned on.

import { createElement, fetchJson, formatCount, getElement, setText } from "./common.js";
import { formatAge } from "./device_list.js";
import { RoadMap, getColor, toLatLngs } from "./map.js";
import { RoadLoader, fetchMapBounds } from "./road_loader.js";

// The CSS colour variable, the upper bound of the ratio to free flow, and the minimum width in pixels.
const CLASSES = [["flowing", 1.5, 1.5], ["delayed", 2.5, 2.5], ["slow", Infinity, 4]];
const VIEWS = ["live", "typical"];
const PICK_RADIUS_PX = 15;

export class TrafficMap {
  #map = new RoadMap(getElement("map"), { zoomControl: true });
  #roadLoader = new RoadLoader(this.#map);
  #layers = CLASSES.map(([color, , widthPx]) => this.#map.addLineLayer(color, 6 * widthPx, widthPx));
  #vehicles = L.layerGroup().addTo(this.#map);
  #view = "live";
  #segments = [];
  #omittedCount = 0;
  #selectedId = null;
  #digest = null;

  constructor() {
    for (const view of VIEWS) getElement(view).onclick = () => this.#setView(view);
    this.#map.on("pick", ({ latlng }) => this.#selectSegment(latlng));
  }

  /** Load the travel times in view. `digest` identifies the office's map, and is null without one. */
  async update(digest) {
    if (!digest) return;
    if (digest !== this.#digest) this.#map.fitBounds(await fetchMapBounds());
    this.#roadLoader.setDigest((this.#digest = digest));
    const { features, omitted } = await fetchJson(`travel-times?bbox=${this.#map.getBounds().pad(0.5).toBBoxString()}`);
    this.#segments = features.map(({ properties, geometry }) => ({ ...properties, line: toLatLngs(geometry.coordinates, 0) }));
    this.#omittedCount = omitted;
    this.#render();
  }

  /** Mark those of `devices` that have a position. */
  setVehicles(devices) {
    this.#vehicles.clearLayers();
    for (const { name, state, position } of devices.filter((device) => device.position)) {
      const style = { radius: 5, weight: 1, color: getColor("map-background"), fillColor: getColor(state === "online" ? "text" : "highway"), fillOpacity: 1 };
      L.circleMarker([position.lat, position.lon], style).bindTooltip(() => createElement("span", name)).addTo(this.#vehicles);
    }
  }

  #setView(selectedView) {
    this.#view = selectedView;
    for (const view of VIEWS) getElement(view).ariaPressed = view === selectedView;
    this.#render();
  }

  #getRatio(segment) {
    return segment[`${this.#view}_s`] / segment.free_flow_s;
  }

  /** Select the segment nearest to `latlng`; of a road's two directions, the slower. */
  #selectSegment(latlng) {
    const project = (point) => this.#map.project(point);
    const point = project(latlng);
    const getDistancePx = ({ line }) => Math.min(...line.slice(1).map((end, index) => L.LineUtil.pointToSegmentDistance(point, project(line[index]), project(end))));
    const candidates = this.#segments.map((segment) => [Math.round(getDistancePx(segment)), segment]).filter(([distancePx]) => distancePx <= PICK_RADIUS_PX);
    candidates.sort(([firstPx, first], [secondPx, second]) => firstPx - secondPx || this.#getRatio(second) - this.#getRatio(first));
    this.#selectedId = candidates[0]?.[1].id;
    this.#render();
  }

  #render() {
    const lines = CLASSES.map(() => []);
    for (const segment of this.#segments) lines[CLASSES.findIndex(([, bound]) => !(this.#getRatio(segment) >= bound))].push(segment.line);
    this.#layers.forEach((layer, index) => layer.setLatLngs(lines[index]));
    setText("segment", this.#describeSelection());
  }

  #describeSelection() {
    const segment = this.#segments.find(({ id }) => id === this.#selectedId);
    if (segment) {
      const report = segment.report_age_s === null ? "no recent report" : `reported ${formatAge(segment.report_age_s)}`;
      const times = `${Math.round(segment.live_s)} s live, ${Math.round(segment.typical_s)} s typical, ${Math.round(segment.free_flow_s)} s at free flow`;
      return `${Math.round(segment.length_m)} m: ${times}; ${report}.`;
    }
    if (!this.#segments.length) return "No reports here yet. They come from nodes that have mqtt.publish_reports on.";
    const omission = this.#omittedCount ? ` Zoom in for ${this.#omittedCount} less delayed ones.` : "";
    return `${formatCount(this.#segments.length, "measured segment")}. Click one for its times.${omission}`;
  }
}
