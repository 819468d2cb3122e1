// Street names along the roads, without overlaps.

import { createElement, fetchJson } from "./common.js";

const CHARACTER_WIDTH_PX = 6.5;
const CLEARANCE_PX = 16;
const REPEAT_DISTANCE_PX = 240; // between two labels of one street

export class StreetLabels {
  #features = [];

  constructor(map) {
    this.map = map.on("zoomend", () => this.#render());
    this.layer = L.layerGroup().addTo(map);
  }

  /** Fetch and show the labels in `bbox`. */
  async load(bbox) {
    const { features } = await fetchJson(`labels?bbox=${(this.bbox = bbox)}`);
    if (this.bbox !== bbox) return;
    this.#features = features;
    this.#render();
  }

  /** Add the labels greedily, in the API's order of priority. Each is tested as a row of points. */
  #render() {
    const placed = [];
    this.layer.clearLayers();
    for (const { geometry, properties: { name, bearing_deg: bearingDeg } } of this.#features) {
      const latlng = L.GeoJSON.coordsToLatLng(geometry.coordinates);
      const angle = (((bearingDeg % 180) - 90) * Math.PI) / 180; // never upside down
      const centre = this.map.project(latlng);
      const step = L.point(Math.cos(angle), Math.sin(angle)).multiplyBy(CLEARANCE_PX);
      const count = Math.ceil((name.length * CHARACTER_WIDTH_PX) / CLEARANCE_PX / 2);
      const points = Array.from({ length: 2 * count + 1 }, (_, index) => centre.add(step.multiplyBy(index - count)));
      const conflicts = (other) => {
        const distancePx = other.centre.distanceTo(centre);
        if (other.name === name && distancePx < REPEAT_DISTANCE_PX) return true;
        if (distancePx > (other.count + count + 1) * CLEARANCE_PX) return false;
        return other.points.some((first) => points.some((second) => first.distanceTo(second) < CLEARANCE_PX));
      };
      if (placed.some(conflicts)) continue;
      placed.push({ name, centre, count, points });
      const html = createElement("span", name);
      html.style.transform = `translate(-50%, -50%) rotate(${angle}rad)`;
      const icon = L.divIcon({ className: "street-label", html, iconSize: [0, 0] });
      this.layer.addLayer(L.marker(latlng, { icon, interactive: false, keyboard: false, zIndexOffset: -10000 }));
    }
  }
}
