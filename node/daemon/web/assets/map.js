// The map component of all pages: Leaflet with our own roads and no tiles.
// The simulation report inlines this file, so it must import nothing. `L` is vendor/leaflet.js.

// CSS colour variable and width in metres for each road type, in drawing order.
const ROAD_STYLES = {
  ferry: ["street", 3], service: ["street", 4], busway: ["street", 6],
  street: ["street", 8], tertiary: ["street", 11], secondary: ["arterial", 13], primary: ["arterial", 15],
  ramp: ["arterial", 10], trunk: ["highway", 20], motorway: ["highway", 22],
};
const MAX_PIXELS_PER_METRE = 0.7; // line widths stop growing at this scale
const DEFAULT_OPTIONS = {
  center: [0, 0], zoom: 15, minZoom: 6, maxZoom: 19, zoomSnap: 0, zoomDelta: 0.7,
  preferCanvas: true, zoomControl: false, doubleClickZoom: false, zoomAnimation: false, fadeAnimation: false,
};
const rootStyle = getComputedStyle(document.documentElement);

export const OSM_CREDIT = "© OpenStreetMap contributors";
/** Return the value of the CSS variable `--name`. */
export const getColor = (name) => rootStyle.getPropertyValue(`--${name}`).trim();
/** Convert GeoJSON `coordinates`, nested `depth` arrays deep above a list of points, to LatLngs. */
export const toLatLngs = (coordinates, depth = 1) => L.GeoJSON.coordsToLatLngs(coordinates, depth);
/** Convert a GeoJSON bounding box to LatLngBounds. */
export const toBounds = ([west, south, east, north]) => L.latLngBounds([south, west], [north, east]);

/** A Leaflet map that also fires "pick" (a click, or Enter for the centre) and "usermove" (a pan or zoom gesture). */
export class RoadMap extends L.Map {
  #roadLayers = new Map();

  constructor(container, options) {
    super(container, { ...DEFAULT_OPTIONS, ...options });
    for (const [type, [color, widthM]] of Object.entries(ROAD_STYLES)) {
      this.#roadLayers.set(type, this.addLineLayer(color, widthM, widthM / 12));
    }
    this.on("click", ({ latlng }) => this.fire("pick", { latlng }));
    this.on("keydown", ({ originalEvent: { key } }) => {
      if (key === "Enter" && document.activeElement === container) this.fire("pick", { latlng: this.getCenter() });
      if (key.startsWith("Arrow")) this.fire("usermove");
    });
    this.on("dragstart boxzoomstart", () => this.fire("usermove"));
    L.DomEvent.on(container, "wheel", () => this.fire("usermove"));
    container.addEventListener("touchmove", ({ touches }) => touches.length > 1 && this.fire("usermove"), { passive: true });
    container.addEventListener("mousedown", () => container.focus({ focusVisible: false, preventScroll: true }), { capture: true });
    new ResizeObserver(() => this.invalidateSize()).observe(container);
  }

  /** The scale at the centre of the view, in CSS pixels per metre. */
  get pixelsPerMetre() {
    const center = this.getCenter();
    return 1 / this.distance(center, this.unproject(this.project(center).add([1, 0])));
  }

  /** Add and return an empty polyline in the CSS variable `color`, `widthM` wide but at least `minWidthPx`. */
  addLineLayer(color, widthM, minWidthPx) {
    const getWeight = () => Math.max(minWidthPx, widthM * Math.min(this.pixelsPerMetre, MAX_PIXELS_PER_METRE));
    const layer = L.polyline([], { color: getColor(color), weight: getWeight(), interactive: false }).addTo(this);
    this.on("zoomend", () => layer.setStyle({ weight: getWeight() }));
    return layer;
  }

  /** Replace the roads with `linesByType`, which maps each road type to arrays of LatLngs. */
  setRoads(linesByType) {
    for (const [type, layer] of this.#roadLayers) layer.setLatLngs(linesByType[type] ?? []);
  }
}
