// The operator's console: polls the advice and renders the selected problem and sensor.

import { renderChart } from "./chart.js";
import { fetchJson, getElement, postJson, renderWarnings, setText, sleep } from "./common.js";
import { EventForm } from "./form.js";
import { formatDateTime, setStreetNames } from "./format.js";
import { LogPanel } from "./log.js";
import { toLatLngs } from "./map.js";
import * as panels from "./panels.js";
import { fetchMapBounds, RoadLoader } from "./road_loader.js";
import { Selection } from "./selection.js";
import { SensorMap } from "./sensor_map.js";
import { enableSiteQueries } from "./sites.js";

const POLL_INTERVAL_MS = 10000;
const RETRY_INTERVAL_MS = 3000;
const SLOW_RESPONSE_MS = 45000;
const POLLS_PER_MAPPING_UPDATE = 6;

const selection = new Selection();
const map = new SensorMap(selectSensor);
const roadLoader = new RoadLoader(map);
const reloadAdvice = () => loadAdvice(!selection.problem?.forecast); // partial advice would deselect a forecast problem
const form = new EventForm(reloadAdvice, () => selection.pin());
const logPanel = new LogPanel({ onAmend: (event) => form.amendEntry(event), onDelete: (event) => form.discardEntry(event), reloadAdvice });
const spanButtons = [...getElement("spans").children];
let requestedTime; // null for live data; the displayed one is `advice.requestedTime`
let advice, clearSiteResults, chartKey;
let chartSpan = "hours";
let sensorMappings = [];
let isTimeEdited = false;
let latestAdviceRequestId = 0, latestChartRequestId = 0, pendingLoadCount = 0, pollCount = 0;

function selectProblem(problem) {
  selection.selectProblem(problem);
  renderPage();
  map.focusSensors(problem.sensors);
}

function selectSensor(name) {
  selection.selectSensor(name);
  renderPage();
}

function locateSensor(name) {
  selectSensor(name);
  map.focusSensors([name]);
}

// Shows `requestedTime` in the address and the Live button, and whether its advice is still loading.
function renderTime() {
  const isLoading = advice?.requestedTime !== requestedTime;
  const loadedText = advice?.as_of ? `As of ${formatDateTime(advice.as_of)} (${advice.timezone})` : "No readings yet";
  setText("as-of", isLoading ? "Loading…" : loadedText);
  document.querySelector("main").ariaBusy = isLoading;
  getElement("live").ariaPressed = !requestedTime;
  if (getAddressTime() !== requestedTime) history.replaceState(null, "", toAddress(requestedTime));
  const isTyping = isTimeEdited && document.activeElement.form === getElement("time-form");
  if (!isLoading && !isTyping) getElement("time").value = advice.at.slice(0, 16);
}

function renderPage() {
  if (!advice) return;
  selection.resolve(advice);
  const { problem, sensor } = selection;
  getElement("simulated").hidden = !advice.simulated;
  const lines = new Map([...advice.lines, ...sensorMappings].map((mapping) => [mapping.sensor, mapping.line]));
  map.setSensors(advice.sensors, lines, problem?.sensors, sensor?.sensor);
  panels.renderProblems(advice, problem, selectProblem);
  panels.renderSensors(advice.sensors, sensor?.sensor, locateSensor);
  panels.renderSensorStatus(advice, sensor, problem);
  panels.renderCause(advice, problem);
  panels.renderRecommendations(advice, problem);
  panels.renderSuggestions(advice);
  const sensors = (problem?.sensors ?? (selection.isManual ? [sensor?.sensor] : [])).filter(Boolean);
  // A live problem can start in the open step, whose time is in the future.
  const start = problem && !problem.forecast && problem.start_s <= advice.at_s ? problem.start : advice.at;
  const draft = { start, sensors, problemId: problem?.id, key: problem?.id ?? JSON.stringify([sensors, advice.requestedTime]) };
  form.setContext({ draft, loggedEntry: advice.log.find(({ id }) => id === problem?.event), time: advice.requestedTime });
  return loadChart();
}

async function loadChart() {
  const requestId = ++latestChartRequestId;
  const { problem, sensor } = selection;
  const variable = selection.variable ?? sensor?.variable;
  if (!variable) return renderChart((chartKey = "There is nothing to plot yet."));
  // A chart of another subject must not appear under this sensor's state.
  const key = JSON.stringify([variable, chartSpan, advice.requestedTime, sensor.state, problem?.id]);
  if (key !== chartKey) renderChart("Loading…", variable);
  chartKey = key;
  const matches = { matches_s: problem?.matches.map((match) => match.time_s) ?? [], anchor_s: problem?.forecast ? problem.start_s : null };
  const data = await postJson("chart", { at_s: advice.as_of_s, variable, span: chartSpan, ...matches }).catch((error) => error.message);
  if (requestId !== latestChartRequestId) return;
  const hasFailed = sensor.state === "failed" && variable === sensor.variable;
  const noForecastReason = advice.status !== "ok" ? advice.status : hasFailed && "the sensor has failed";
  renderChart(data.forecast && noForecastReason ? { ...data, forecast: [], no_forecast: noForecastReason } : data);
}

function setNotice(message, { isStale = false, isOutdated = false }) {
  getElement("notice").hidden = !message;
  setText("message", message);
  getElement("show-last").hidden = !isStale;
  document.querySelector("main").classList.toggle("outdated", isOutdated);
}

function setAdvice(response, isPartial) {
  // A deviation below the alarm threshold is in no problem, so it must not look like an alarm.
  const belowThreshold = new Set(response.below_threshold);
  const sensors = response.sensors.map((sensor) => (belowThreshold.has(sensor.sensor) ? { ...sensor, state: "deviating" } : sensor));
  advice = { ...response, sensors, isPartial, requestedTime };
  setStreetNames(advice.street_names);
  setNotice(advice.message.replace(/\d{4}-\d\d-\d\dT[\d:+-]+/, (time) => formatDateTime(time)), { isStale: advice.status === "stale" });
  renderTime();
  return Promise.all([renderPage(), logPanel.setAdvice(advice)]);
}

// Returns true on success. With `partialFirst`, current problems are rendered while the forecast is being computed.
async function loadAdvice(partialFirst) {
  const requestId = ++latestAdviceRequestId;
  const markOutdated = (message) => requestId === latestAdviceRequestId && setNotice(message, { isOutdated: true });
  const timer = setTimeout(() => advice && !advice.isPartial && markOutdated("The advisor is slow to respond. This is its last response."), SLOW_RESPONSE_MS);
  pendingLoadCount++;
  try {
    for (const isPartial of partialFirst ? [true, false] : [false]) {
      if (requestId !== latestAdviceRequestId) break;
      const query = new URLSearchParams({ quick: isPartial, ...(requestedTime && { at: requestedTime }) });
      const response = await fetchJson(`advice?${query}`, { signal: null });
      if (requestId === latestAdviceRequestId) await setAdvice(response, isPartial);
    }
    return true;
  } catch (error) {
    if (requestId !== latestAdviceRequestId) return;
    markOutdated(error instanceof TypeError ? "Not connected. This is the last data received." : error.message);
    if (!advice) return setText("as-of", "Not loaded");
    requestedTime = advice.requestedTime; // the page still shows that time
    renderTime();
  } finally {
    clearTimeout(timer);
    pendingLoadCount--;
  }
}

async function loadNodeState() {
  const [status, estimates] = await Promise.all([fetchJson("status"), fetchJson("estimates")]);
  renderWarnings(status.warnings);
  map.roadBounds ??= await fetchMapBounds();
  roadLoader.setDigest(status.map.digest);
  const slowFeatures = requestedTime ? [] : estimates.features.filter(({ properties }) => properties.slow);
  map.slowLayer.setLatLngs(toLatLngs(slowFeatures.map(({ geometry }) => geometry.coordinates)));
  if (pollCount++ % POLLS_PER_MAPPING_UPDATE && sensorMappings.length === status.site.tied) return;
  const mappings = await fetchJson("ties");
  sensorMappings = mappings.tied;
  panels.renderUnmatchedSensors(mappings.unmatched);
}

const toAddress = (time) => `${location.href.split("#")[0]}#${time ?? "live"}`;

// Returns the time in the address: null for live data, and undefined if it has none.
function getAddressTime() {
  const text = new URLSearchParams(`time=${location.hash.slice(1).replaceAll("+", "%2B")}`).get("time");
  return text === "live" ? null : text || undefined;
}

function setRequestedTime(time) {
  if (getAddressTime() !== time) history.pushState(null, "", toAddress(time));
  [requestedTime, isTimeEdited] = [time, false];
  selection.retainSensor();
  if (time) map.slowLayer.setLatLngs([]);
  clearSiteResults?.();
  renderTime();
  loadAdvice(true);
}

getElement("time").oninput = () => (isTimeEdited = true);
getElement("time-form").onsubmit = (event) => {
  event.preventDefault();
  setRequestedTime(getElement("time").value);
};
getElement("live").onclick = () => setRequestedTime(null);
getElement("show-last").onclick = () => setRequestedTime(advice.as_of);
getElement("sensor").onchange = ({ target }) => locateSensor(target.value);
getElement("variable").onchange = ({ target }) => {
  selection.selectSensor(selection.sensor.sensor);
  selection.variable = target.value;
  renderPage();
};
for (const button of spanButtons) {
  button.onclick = () => {
    chartSpan = button.value;
    for (const other of spanButtons) other.ariaPressed = other === button;
    renderPage();
  };
}

const consoleInfo = await fetchJson("console");
if (getAddressTime() === undefined) history.replaceState(null, "", toAddress(consoleInfo.at));
requestedTime = getAddressTime();
addEventListener("hashchange", () => {
  if (getAddressTime() === undefined) history.replaceState(null, "", toAddress(consoleInfo.at));
  setRequestedTime(getAddressTime());
});
renderTime();
setText("name", consoleInfo.name);
document.title = `${consoleInfo.name} · Roadword`;
const getQuerySubject = () => ({ time: advice.requestedTime ? advice.as_of : null, sensors: selection.problem?.sensors.filter(Boolean) ?? [] });
while (true) {
  if (consoleInfo.unit && !document.hidden) await loadNodeState().catch(() => {}); // loadAdvice reports connection errors
  const isLoaded = !document.hidden && !pendingLoadCount && (await loadAdvice(!advice));
  if (advice && consoleInfo.linked) clearSiteResults ??= enableSiteQueries(consoleInfo.site, getQuerySubject);
  await sleep(isLoaded ? POLL_INTERVAL_MS : RETRY_INTERVAL_MS);
}
