// Loads the roads in view from the node's API.

import { fetchJson } from "./common.js";
import { OSM_CREDIT, toBounds, toLatLngs } from "./map.js";

const DEBOUNCE_MS = 150;
const RELOAD_ZOOM_DELTA = 0.5; // the API omits minor roads from a large area

/** Return the LatLngBounds of the node's whole map. */
export const fetchMapBounds = async () => toBounds((await fetchJson("roads?bbox=0,0,0,0")).bbox);

/** Keeps `map` supplied with roads for twice its view, reloading when the view leaves that area or zooms in. */
export class RoadLoader {
  /** `loadOverlay(bbox)` is awaited after each load. */
  constructor(map, loadOverlay) {
    this.loadOverlay = loadOverlay;
    this.map = map.on("moveend", () => this.#scheduleLoad());
  }

  /** Identify the node's map by its `digest`. Nothing is fetched before the first call. */
  setDigest(digest) {
    if (!this.digest) this.map.attributionControl.addAttribution(OSM_CREDIT);
    if (digest !== this.digest) Object.assign(this, { digest, loadedView: null });
    this.#scheduleLoad();
  }

  #scheduleLoad() {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.#loadRoads().catch(() => (this.loadedView = null)), DEBOUNCE_MS);
  }

  async #loadRoads() {
    const { map, loadedView } = this;
    const isLoaded = loadedView?.bounds.contains(map.getBounds()) && map.getZoom() < loadedView.zoom + RELOAD_ZOOM_DELTA;
    if (!this.digest || isLoaded) return;
    const view = (this.loadedView = { bounds: map.getBounds().pad(0.5), zoom: map.getZoom() });
    const { features } = await fetchJson(`roads?bbox=${view.bounds.toBBoxString()}`);
    const entries = features.map(({ properties, geometry }) => [properties.road_type, toLatLngs(geometry.coordinates)]);
    if (this.loadedView !== view) return;
    map.setRoads(Object.fromEntries(entries));
    await this.loadOverlay?.(view.bounds.toBBoxString());
  }
}
