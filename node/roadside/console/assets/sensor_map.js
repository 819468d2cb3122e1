// The console's map: each sensor in the colour of its state, over the node's roads if a node is running.

import { createElement, getElement, setText } from "./common.js";
import { formatReading, formatSensor, formatStreet } from "./format.js";
import { getColor, RoadMap, toLatLngs } from "./map.js";

const WIDTH_FACTORS = { missing: 0.55, normal: 0.65, deviating: 0.65, failed: 1.2, unusual: 1.2, congested: 1.5 }; // in drawing order
const LARGE_SITE_SENSOR_COUNT = 60;
const PICK_RADIUS_PX = 24;
const MIN_LINE_LENGTH_PX = 5; // a shorter line is drawn as a dot
const FIT_OPTIONS = { padding: [44, 54], maxZoom: 17, animate: false };
const LABEL_PX = { offset: 8, height: 16 };

/** Calls `onSelect(name)` when the user picks a sensor. */
export class SensorMap extends RoadMap {
  slowLayer = this.addLineLayer("congested", 0, 1.5);
  roadBounds = null; // set only if a node is running
  #sensorLayer = L.layerGroup().addTo(this);
  #sensors = []; // the advice's sensors that have a geometry, with `latLngs`, `isInProblem` and `isSelected`
  #isUserPositioned = false;

  constructor(onSelect) {
    super(getElement("map"));
    this.on("pick", ({ latlng }) => {
      const name = this.#findNearestSensor(latlng);
      if (name !== undefined) onSelect(name);
    });
    this.on("usermove", () => (this.#isUserPositioned = true));
    this.on("resize", () => this.#isUserPositioned || this.#fitSensors());
    this.on("zoomend", () => this.#drawSensors());
    getElement("zoom-in").onclick = () => this.fire("usermove").zoomIn();
    getElement("zoom-out").onclick = () => this.fire("usermove").zoomOut();
    getElement("zoom-fit").onclick = () => this.#fitSensors();
  }

  /** Show those `sensors` that have GeoJSON coordinates in the Map `lines`, or the sensor grid if none has. */
  setSensors(sensors, lines, problemSensors, selectedSensor) {
    const [previousCount, problemNames] = [this.#sensors.length, new Set(problemSensors)];
    this.#sensors = sensors.filter(({ sensor }) => lines.has(sensor)).map(({ sensor, state }) => (
      { sensor, state, latLngs: toLatLngs(lines.get(sensor), 0), isInProblem: problemNames.has(sensor), isSelected: sensor === selectedSensor }));
    const hasMap = Boolean(this.#sensors.length || (this.roadBounds && !sensors.length));
    getElement("map").hidden = getElement("map-controls").hidden = !hasMap;
    getElement("sensor-grid").hidden = hasMap;
    if (!this.#isUserPositioned && (!previousCount || previousCount !== this.#sensors.length)) this.invalidateSize().#fitSensors();
    const selected = hasMap && sensors.find(({ sensor }) => sensor === selectedSensor);
    const description = selected && (lines.has(selectedSensor) ? `${selected.state}; ${formatReading(selected)}` : "its position is unknown");
    setText("map-caption", selected ? `${formatSensor(selectedSensor)}: ${description}` : "");
    this.#drawSensors();
  }

  /** Bring the sensors with these `names` into view. On a large site, also zoom to them. */
  focusSensors(names) {
    const tile = getElement("tiles").querySelector('[aria-pressed="true"]');
    if (tile) getElement("tiles").scrollTop += tile.getBoundingClientRect().top - getElement("tiles").getBoundingClientRect().top;
    const sensors = this.#sensors.filter(({ sensor }) => names.includes(sensor));
    if (!sensors.length) return;
    if (this.#sensors.length >= LARGE_SITE_SENSOR_COUNT) {
      this.#fitSensors(sensors);
      this.fire("usermove").zoomOut(2 * this.options.zoomDelta);
    } else if (!sensors.every(({ latLngs }) => this.getBounds().contains(L.latLngBounds(latLngs)))) {
      const bounds = L.latLngBounds(sensors.flatMap(({ latLngs }) => latLngs));
      this.fire("usermove").fitBounds(bounds, { ...FIT_OPTIONS, maxZoom: this.getZoom() });
    }
  }

  #fitSensors(sensors = this.#sensors) {
    const bounds = sensors.length ? L.latLngBounds(sensors.flatMap(({ latLngs }) => latLngs)) : this.roadBounds;
    if (bounds && this.getSize().x) this.fitBounds(bounds, FIT_OPTIONS);
    this.#isUserPositioned = false;
  }

  get #lineWidthPx() {
    return Math.max(2, Math.min(6, 40 * this.pixelsPerMetre));
  }

  // Returns pixel points offset to the right of `latLngs`, so that both directions of a road are visible.
  #offsetLine(latLngs, withArrowhead = false) {
    const points = latLngs.map((latLng) => this.project(latLng));
    const length = points[0].distanceTo(points.at(-1));
    if (length < MIN_LINE_LENGTH_PX) return [points[0]];
    const offsetPx = 0.9 * this.#lineWidthPx;
    const forward = points.at(-1).subtract(points[0]).multiplyBy(offsetPx / length);
    const translate = (point, right, ahead) => point.add([forward.x * ahead - forward.y * right, forward.y * ahead + forward.x * right]);
    const inset = points.length === 2 && length > 12 * offsetPx ? 2.2 : 0;
    const line = points.map((point, index) => translate(point, 1, index ? -inset : inset));
    return inset && withArrowhead ? [...line, translate(line[1], 1.2, -2.2)] : line;
  }

  #drawSensors() {
    const [sensors, widthPx] = [this.#sensors, this.#lineWidthPx];
    const drawGroup = (predicate, colorName, weight, dashArray) => {
      const color = getColor(colorName);
      const shapes = sensors.filter(predicate).map(({ latLngs }) => this.#offsetLine(latLngs, weight < widthPx).map((point) => this.unproject(point)));
      const { lines = [], dots = [] } = Object.groupBy(shapes, (shape) => (shape.length > 1 ? "lines" : "dots"));
      L.polyline(lines, { color, weight, dashArray, interactive: false }).addTo(this.#sensorLayer);
      for (const [center] of dots) L.circleMarker(center, { color, radius: weight / 2 + 2, stroke: false, fillOpacity: 1 }).addTo(this.#sensorLayer);
    };
    this.#sensorLayer.clearLayers();
    drawGroup(({ isInProblem }) => isInProblem, "highlight", 1.5 * widthPx + 14);
    for (const [state, factor] of Object.entries(WIDTH_FACTORS)) {
      drawGroup((sensor) => sensor.state === state, state, factor * widthPx, state === "failed" ? [1, 2 * widthPx] : null);
    }
    for (const selected of sensors.filter(({ isSelected }) => isSelected)) {
      drawGroup((sensor) => sensor === selected, "text", 1.5 * widthPx + 3);
      drawGroup((sensor) => sensor === selected, selected.state, 1.5 * widthPx);
    }
    if (sensors.length < LARGE_SITE_SENSOR_COUNT) this.#drawLabels(sensors.filter(({ latLngs }) => latLngs[0].equals(latLngs.at(-1))));
  }

  // Labels each of `pointSensors`, unless the label would overlap another of them.
  #drawLabels(pointSensors) {
    const points = pointSensors.map(({ latLngs }) => this.project(latLngs[0]));
    pointSensors.forEach(({ sensor, latLngs }, index) => {
      // Leaflet parses string content as HTML, so the name is passed as a DOM node.
      const content = createElement("span", formatStreet(sensor));
      const label = L.tooltip(latLngs[0], { content, permanent: true, direction: "right", offset: [LABEL_PX.offset, 0] }).addTo(this.#sensorLayer);
      const [point, widthPx] = [points[index], label.getElement().offsetWidth + 3 * LABEL_PX.offset];
      const labelBounds = L.bounds(point.subtract([0, LABEL_PX.height]), point.add([widthPx, LABEL_PX.height]));
      if (points.some((other) => other !== point && labelBounds.contains(other))) this.#sensorLayer.removeLayer(label);
    });
  }

  #findNearestSensor(latLng) {
    const target = this.project(latLng);
    let [minDistancePx, nearest] = [PICK_RADIUS_PX, undefined];
    for (const { sensor, latLngs } of this.#sensors) {
      this.#offsetLine(latLngs).forEach((point, index, line) => {
        const distancePx = L.LineUtil.pointToSegmentDistance(target, point, line[index - 1] ?? point);
        if (distancePx < minDistancePx) [minDistancePx, nearest] = [distancePx, sensor];
      });
    }
    return nearest;
  }
}
