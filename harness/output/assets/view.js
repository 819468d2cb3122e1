// The view that the map panels share.

const MAX_ZOOM = Math.log2(1.5); // 1.5 pixels per metre
const MIN_EXTENT_M = 100;

/** Synchronizes `maps` on each `syncEvent`, and limits their view to the surroundings of `bounds`. */
class SharedView {
  constructor(maps, bounds, syncEvent) {
    Object.assign(this, { maps, bounds });
    for (const map of maps) map.on(syncEvent, () => this.#copyView(map));
    maps[0].on("resize", () => this.#updateLimits(!this.isZoomedIn));
    this.#updateLimits(true);
  }

  get isZoomedIn() {
    return this.maps[0].getZoom() > this.maps[0].getMinZoom();
  }

  fitBounds() {
    this.maps[0].setView(this.bounds.getCenter(), this.maps[0].getMinZoom(), { animate: false });
  }

  #updateLimits(shouldFit) {
    const { maps, bounds } = this;
    const { x: width, y: height } = maps[0].invalidateSize().getSize();
    const [widthM, heightM] = [bounds.getEast() - bounds.getWest(), bounds.getNorth() - bounds.getSouth()];
    const scale = 0.94 * Math.min((width || 1) / Math.max(widthM, MIN_EXTENT_M), (height || 1) / Math.max(heightM, MIN_EXTENT_M));
    const minZoom = Math.min(Math.log2(scale), MAX_ZOOM);
    const { lat, lng } = bounds.getCenter();
    const [northM, eastM] = [height, width].map((sizePx) => (0.75 * sizePx) / 2 ** minZoom);
    for (const map of maps) map.invalidateSize().setMaxBounds(null).setMinZoom(minZoom);
    if (shouldFit) this.fitBounds();
    for (const map of maps) map.setMaxBounds([[lat - northM, lng - eastM], [lat + northM, lng + eastM]]);
  }

  #copyView(source) {
    if (this.isCopying) return;
    this.isCopying = true;
    for (const map of this.maps.filter((other) => other !== source)) {
      if (map.getZoom() !== source.getZoom()) map.setView(source.getCenter(), source.getZoom(), { animate: false });
      map.panBy(source.getPixelBounds().min.subtract(map.getPixelBounds().min), { animate: false });
    }
    this.isCopying = false;
    // On a touch screen a swipe scrolls the page, until the user zooms in.
    if (L.Browser.mobile) for (const map of this.maps) map.dragging[this.isZoomedIn ? "enable" : "disable"]();
  }
}
