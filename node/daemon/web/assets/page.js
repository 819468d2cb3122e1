// The vehicle's page: polls the node, and edits its list of stops.

import { createElement, fetchJson, formatCount, getElement, renderWarnings, setText, sleep } from "./common.js";
import { DriverMap } from "./driver_map.js";
import { describeError, describeNotice, describeTrip, describeWarnings } from "./driver_text.js";
import { renderSteps, renderStops, renderTurn } from "./itinerary.js";
import { fetchMapBounds } from "./road_loader.js";
import { initializeSearch } from "./street_search.js";

const POLL_INTERVAL_MS = 1000;
const POLLS_PER_ESTIMATE_UPDATE = 3;
const DOUBLE_TAP_MS = 350;
const UNDO_TIMEOUT_MS = 15_000;
const ERROR_TIMEOUT_MS = 10_000;
const NO_ROUTE = { features: [], steps: [] };

const map = new DriverMap(getElement("map"));
const timers = {};
let isFollowing = true;
let hasTrip = false;
let hasConnectionError = false;
let chosenStop = null;
let refreshCount = 0;

const fetchStops = async () => (await fetchJson("stops")).features.map(({ properties }) => properties);

/** Call `callback` after `delayMs`, instead of any earlier callback with this `name`. */
function setTimer(name, delayMs, callback) {
  clearTimeout(timers[name]);
  timers[name] = setTimeout(callback, delayMs);
}

function setFollowing(enabled) {
  getElement("follow").ariaPressed = isFollowing = enabled;
  if (enabled && !chosenStop) map.followVehicle();
}

/** Expand the section `name`, "search" or "itinerary", and collapse the other. */
function showSection(name) {
  for (const id of ["search", "itinerary"]) {
    getElement(id).hidden = id !== name;
    getElement(`show-${id}`).ariaExpanded = id === name;
  }
  if (name === "search") getElement("query").select();
}

function renderTrip([headline, detail, interval = ""], route, position) {
  setText("headline", headline);
  setText("detail", detail);
  setText("interval", interval);
  setText("notice", describeNotice(route));
  renderTurn(route);
  renderSteps(route.steps);
  map.setPosition(position);
  map.setRoute(route);
  setFollowing(isFollowing);
}

async function refreshPage(includeEstimates) {
  const refreshIndex = ++refreshCount;
  const paths = ["status", "position", "destination", "route", "stops"];
  const [status, position, destination, route, { features }] = await Promise.all(paths.map((path) => fetchJson(path)));
  if (includeEstimates) map.setEstimates((await fetchJson("estimates")).features);
  if (!map.roadLoader.digest && !position.geometry) map.showOverview((await fetchMapBounds()).pad(0.05));
  if (refreshIndex !== refreshCount) return; // an edit has requested newer responses
  map.roadLoader.setDigest(status.map.digest);
  if (hasConnectionError) showError(null);
  const stops = features.map(({ properties }) => properties);
  hasTrip = Boolean(destination.geometry) && !route.arrived;
  map.setStops((features.length ? features : [destination]).map(({ geometry }) => geometry).filter(Boolean));
  renderTrip(describeTrip(route, destination, stops), route, position);
  renderStops(stops, (editedStops, description) => editStops(() => editedStops, description));
  getElement("warnings").replaceChildren(...describeWarnings(status.warnings).map((text) => createElement("li", text)));
  renderWarnings(status.warnings, "operator-warnings");
  getElement("diagnostics").hidden = !Object.keys(status.warnings).length;
  setText("counts", `${formatCount(status.radio.neighbours, "neighbour")} · ${formatCount(status.reports, "report")}`);
  setText("show-itinerary", stops.length > 1 ? formatCount(stops.length, "stop") : "Details");
  setText("end-trip", route.arrived ? "Done" : "End trip");
  getElement("end-trip").hidden = !destination.geometry;
  getElement("show-search").hidden = destination.properties.fixed_line;
}

/** Show the `error` of a request, or none. A connection error also ends at the next successful poll. */
function showError(error) {
  hasConnectionError = Boolean(error) && !error.status;
  setText("error", error ? describeError(error) : "");
  if (error) setTimer("error", ERROR_TIMEOUT_MS, () => showError(null));
}

/** Replace the node's stops with `edit(stops)`. With a `description` of the change, offer to undo it. */
async function editStops(edit, description) {
  try {
    const previous = await fetchStops();
    await fetchJson("stops", { method: "PUT", body: JSON.stringify({ stops: edit(previous) }, ["stops", "lat", "lon", "name"]) });
    showError(null);
    setText("undo-text", description ?? "");
    getElement("undo-bar").hidden = !description;
    getElement("undo").onclick = () => editStops(() => previous);
    setTimer("undo", UNDO_TIMEOUT_MS, () => (getElement("undo-bar").hidden = true));
    await refreshPage(false);
  } catch (error) {
    showError(error);
  }
}

/** Ask what to do with the point `latlng`; with null, close that question. */
function choosePoint(latlng, name) {
  chosenStop = latlng && { lat: latlng.lat, lon: latlng.wrap().lng, name };
  map.setChosenPoint(latlng);
  getElement("choice").hidden = !latlng;
  getElement("add-stop").hidden = !hasTrip;
  setText("choice-name", name ?? (hasTrip ? "Change the trip to this point?" : "Go to this point?"));
  if (latlng) showSection(null);
  else setFollowing(isFollowing);
}

function confirmChoice(isAddition) {
  const stop = chosenStop;
  choosePoint(null);
  if (isAddition) editStops((stops) => [...stops, stop], "Stop added.");
  else editStops(() => [stop], hasTrip ? "Destination replaced." : "Destination set.");
}

// A double tap zooms. A single one sets a first destination, but replaces none without confirmation.
let pendingTap = null;
map.on("pick", ({ latlng }) => {
  const isDoubleTap = pendingTap !== null;
  pendingTap = isDoubleTap ? null : latlng;
  if (isDoubleTap) map.setZoomAround(latlng, map.getZoom() + 1);
  setTimer("tap", DOUBLE_TAP_MS, () => {
    if (!pendingTap) return;
    pendingTap = null;
    const needsConfirmation = hasTrip || chosenStop;
    choosePoint(latlng);
    if (!needsConfirmation) confirmChoice(false);
  });
});
map.on("usermove", () => setFollowing(false));
map.on("resize", () => setFollowing(isFollowing));
initializeSearch(map, (latlng, name) => {
  choosePoint(latlng, name);
  map.panTo(latlng, { animate: false });
});
getElement("go-here").onclick = () => confirmChoice(false);
getElement("add-stop").onclick = () => confirmChoice(true);
getElement("cancel").onclick = () => choosePoint(null);
getElement("end-trip").onclick = () => editStops(() => [], hasTrip ? "Trip ended." : null);
getElement("show-search").onclick = () => showSection("search");
getElement("close-search").onclick = () => showSection(null);
getElement("show-itinerary").onclick = () => showSection(getElement("itinerary").hidden ? "itinerary" : null);
getElement("zoom-in").onclick = () => map.zoomIn();
getElement("zoom-out").onclick = () => map.zoomOut();
getElement("follow").onclick = () => setFollowing(true);

for (let pollCount = 0; ; pollCount++) {
  try {
    if (!document.hidden) await refreshPage(pollCount % POLLS_PER_ESTIMATE_UPDATE === 0);
  } catch {
    renderTrip(["Not connected", "The device does not respond. The map shows the traffic that it last reported."], NO_ROUTE, { geometry: null });
    getElement("warnings").replaceChildren();
  }
  await sleep(POLL_INTERVAL_MS);
}
