// The search box of the vehicle's page.

import { createElement, fetchJson, getElement, setText } from "./common.js";
import { computeBearingDeg, toLatLng } from "./driver_map.js";
import { describeError, formatBearing, formatDistance } from "./driver_text.js";

const DEBOUNCE_MS = 200;
const COORDINATES = /^(-?\d{1,2}\.\d+)[,\s]+(-?\d{1,3}\.\d+)$/;

/** Connect the search box. Results are described from the position on `map`; a click calls `onChoose(latlng, name)`. */
export function initializeSearch(map, onChoose) {
  const input = getElement("query");
  let timer;

  function createResult({ geometry, properties: { name, distance_m: distanceM } }) {
    const latlng = toLatLng(geometry);
    const direction = distanceM && map.position && `${formatDistance(distanceM)} ${formatBearing(computeBearingDeg(map.position, latlng))}`;
    const button = createElement("button", name, direction && createElement("small", direction));
    button.onclick = () => onChoose(latlng, name);
    return createElement("li", button);
  }

  async function findFeatures(query) {
    const [, lat, lon] = query.match(COORDINATES) ?? [];
    if (lat) return [{ geometry: { coordinates: [Number(lon), Number(lat)] }, properties: { name: query } }];
    return query ? (await fetchJson(`search?q=${encodeURIComponent(query)}`)).features : [];
  }

  async function runSearch() {
    const query = input.value.trim();
    let features = [];
    let status = "";
    try {
      features = await findFeatures(query);
      if (query && !features.length) status = "No such street or crossing. Leave out any house number.";
    } catch (error) {
      status = describeError(error);
    }
    if (query !== input.value.trim()) return;
    setText("search-status", status);
    getElement("results").replaceChildren(...features.map(createResult));
  }

  input.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(runSearch, DEBOUNCE_MS);
  };
  getElement("search-form").onsubmit = (event) => {
    event.preventDefault();
    runSearch();
  };
}
