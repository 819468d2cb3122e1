// The map of the vehicle's page: the route, the stops, traffic, and the vehicle with its heading.

import { createElement } from "./common.js";
import { createIcon } from "./icons.js";
import { getColor, RoadMap, toLatLngs } from "./map.js";
import { RoadLoader } from "./road_loader.js";
import { StreetLabels } from "./street_labels.js";

const INITIAL_ZOOM = 16;
const MIN_HEADING_SPEED_MPS = 1; // a slower receiver's course is noise
const HEADING_BASELINE_M = 8;
const LOOK_AHEAD_FRACTION = 0.25; // of the view, by which its centre is ahead of the vehicle
const VEHICLE_PATHS = { arrow: "M12 1 21 22 12 17 3 22Z", dot: "M12 5a7 7 0 1 0 0 14a7 7 0 1 0 0-14Z" };

const isSlow = (feature) => feature.properties.slow;
const setLines = (layer, features) => layer.setLatLngs(toLatLngs(features.map(({ geometry }) => geometry.coordinates)));

/** Return the LatLng of a GeoJSON Point. */
export const toLatLng = (geometry) => L.GeoJSON.coordsToLatLng(geometry.coordinates);

/** Return the angle from the LatLng `start` to `end`, clockwise from north. */
export function computeBearingDeg(start, end) {
  const { x, y } = L.Projection.SphericalMercator.project(end).subtract(L.Projection.SphericalMercator.project(start));
  return ((Math.atan2(x, y) * 180) / Math.PI + 360) % 360;
}

function createMarker(latlng, className, html, size, zIndexOffset = 0) {
  return L.marker(latlng, { icon: L.divIcon({ className, html, iconSize: [size, size] }), interactive: false, keyboard: false, zIndexOffset });
}

export class DriverMap extends RoadMap {
  position = null;
  #headingDeg = null;
  #headingOrigin = null;
  #stopsKey = "";
  #isOverview = false;

  constructor(container) {
    super(container, { zoom: INITIAL_ZOOM });
    const labels = new StreetLabels(this);
    this.roadLoader = new RoadLoader(this, (bbox) => labels.load(bbox));
    this.flowingLayer = this.addLineLayer("flowing", 8, 1.5);
    this.slowLayer = this.addLineLayer("slow", 12, 3);
    this.routeLayer = this.addLineLayer("route", 16, 6);
    this.slowRouteLayer = this.addLineLayer("slow", 8, 3);
    this.approachLayer = L.polyline([], { color: getColor("route"), weight: 4, dashArray: "1 9", interactive: false }).addTo(this);
    this.stopLayer = L.layerGroup().addTo(this);
    this.chosenMarker = createMarker([0, 0], "stop-marker chosen", createElement("span", "?"), 26, 500);
    this.vehicleIcon = createIcon(VEHICLE_PATHS.dot);
    this.vehicleMarker = createMarker([0, 0], "vehicle-marker", this.vehicleIcon, 34, 1000);
  }

  /** Draw the `features` of /api/estimates. */
  setEstimates(features) {
    setLines(this.flowingLayer, features.filter((feature) => !isSlow(feature)));
    setLines(this.slowLayer, features.filter(isSlow));
  }

  /** Draw the response of /api/route. Call `setPosition` first. */
  setRoute({ features, approach }) {
    setLines(this.routeLayer, features);
    setLines(this.slowRouteLayer, features.filter(isSlow));
    this.approachLayer.setLatLngs(approach && this.position ? [this.position, L.GeoJSON.coordsToLatLng(approach.location)] : []);
  }

  /** Mark the Point `geometries`, with numbers if there are several. */
  setStops(geometries) {
    if (this.#stopsKey === (this.#stopsKey = JSON.stringify(geometries))) return;
    this.stopLayer.clearLayers();
    for (const [index, geometry] of geometries.entries()) {
      const label = createElement("span", geometries.length > 1 && String(index + 1));
      this.stopLayer.addLayer(createMarker(toLatLng(geometry), "stop-marker", label, 26));
    }
  }

  /** Mark the `latlng` that awaits confirmation, or nothing. */
  setChosenPoint(latlng) {
    if (latlng) this.chosenMarker.setLatLng(latlng).addTo(this);
    else this.chosenMarker.remove();
  }

  /** Show the response of /api/position. Without a course, the heading is that of the vehicle's motion. */
  setPosition({ geometry, properties }) {
    const position = (this.position = geometry && toLatLng(geometry));
    if (!position) return void this.vehicleMarker.remove();
    const isMoving = (properties.speed_mps ?? Infinity) >= MIN_HEADING_SPEED_MPS;
    const origin = (this.#headingOrigin ??= position);
    if (position.distanceTo(origin) >= HEADING_BASELINE_M) {
      if (isMoving) this.#headingDeg = computeBearingDeg(origin, position);
      this.#headingOrigin = position;
    }
    if (isMoving || this.#headingDeg === null) this.#headingDeg = properties.course_deg ?? this.#headingDeg;
    this.vehicleIcon.firstChild.setAttribute("d", VEHICLE_PATHS[this.#headingDeg === null ? "dot" : "arrow"]);
    this.vehicleIcon.style.rotate = `${this.#headingDeg ?? 0}deg`;
    this.vehicleMarker.setLatLng(position).addTo(this);
  }

  /** Show the LatLngBounds `bounds` until `followVehicle` has a position. */
  showOverview(bounds) {
    this.#isOverview = true;
    this.fitBounds(bounds, { animate: false });
  }

  /** Pan to the vehicle, with more of the view ahead of it than behind. */
  followVehicle() {
    if (!this.position) return;
    if (this.#isOverview) this.setZoom(INITIAL_ZOOM, { animate: false });
    this.#isOverview = false;
    const angle = (this.#headingDeg * Math.PI) / 180;
    const fraction = this.#headingDeg === null ? 0 : LOOK_AHEAD_FRACTION;
    const offset = this.getSize().scaleBy(L.point(Math.sin(angle), -Math.cos(angle))).multiplyBy(fraction);
    this.panTo(this.unproject(this.project(this.position).add(offset)), { animate: false });
  }
}
