// The text panels: problems, sensors, cause and recommendations.

import { createElement, formatCount, getElement, setText } from "./common.js";
import { createButton, createMutedText, createPlaceholder, createTable, renderIfChanged } from "./dom.js";
import { formatDateTime, formatEvent, formatNumber, formatPercent, formatReading, formatSensor, formatStreets, formatTime } from "./format.js";

const PROBLEM_TITLES = { congestion: "Congestion", unusual: "Unusual traffic", recurring: "Recurring jam" };
const COLLATOR = new Intl.Collator("en", { numeric: true });
const STATES_BY_SEVERITY = ["congested", "unusual", "failed", "deviating", "normal", "missing"];

const formatStart = ({ start }, advice) => (start.slice(0, 10) === advice.as_of.slice(0, 10) ? formatTime(start) : formatDateTime(start, advice.at));
const formatOnset = (problem, advice) => `${problem.forecast ? "expected" : "since"} ${formatStart(problem, advice)}`;
const formatCause = ({ cause, cause_from: source }) =>
  ({ log: `Logged: ${cause}`, matches: `Likely: ${cause}`, calendar: cause.replace(/^holiday/, "Holiday") })[source] ?? "Cause unknown";

function createStyledElement(selector, style) {
  const element = createElement(selector);
  Object.assign(element.style, style);
  return element;
}

/** List the problems of `advice`, marking `selectedProblem`. A click calls `onSelect(problem)`. */
export function renderProblems(advice, selectedProblem, onSelect) {
  const { problems, status } = advice;
  const forecastCount = problems.filter((problem) => problem.forecast).length;
  const forecastText = advice.isPartial ? "forecasting…" : `${forecastCount} forecast`;
  setText("problem-count", status === "ok" ? `${problems.length - forecastCount} present · ${forecastText}` : "");
  renderIfChanged("problems", [problems, selectedProblem?.id, status, advice.as_of, advice.street_names], () => {
    if (!problems.length) return createPlaceholder(status === "ok" ? "No problems." : "None known.");
    return problems.map((problem) =>
      createButton(`problem.${problem.kind}${problem.forecast ? ".predicted" : ""}`, problem === selectedProblem, () => onSelect(problem),
        createElement("span.row", createElement("b", PROBLEM_TITLES[problem.kind]),
          problem.forecast ? createElement("span.badge", formatOnset(problem, advice)) : createMutedText(formatOnset(problem, advice))),
        createElement("span", formatStreets(problem.sensors)),
        createMutedText(formatCause(problem))));
  });
}

/** Summarize the states of `sensors`, marking `selectedSensor`. A click calls `onSelect(name)`. */
export function renderSensors(sensors, selectedSensor, onSelect) {
  const sensorsByState = Object.groupBy(sensors, ({ state }) => state);
  const states = STATES_BY_SEVERITY.filter((state) => state in sensorsByState);
  const stateCounts = states.map((state) => [state, sensorsByState[state].length]);
  const { failed = [] } = sensorsByState;
  const options = sensors.map(({ sensor }) => [formatSensor(sensor), sensor]).sort(([a], [b]) => COLLATOR.compare(a, b));
  setText("sensor-count", sensors.length || "none yet");
  renderIfChanged("state-counts", stateCounts, () => stateCounts.map(([state, count]) => createElement(`li.key.${state}`, `${count} ${state}`)));
  renderIfChanged("state-bar", stateCounts, () => stateCounts.map(([state, count]) => createStyledElement(`span.${state}`, { flexGrow: count })));
  renderIfChanged("failed", failed, () => failed.map(({ sensor, reason }) =>
    createButton("list-item", null, () => onSelect(sensor), createElement("span", `${formatSensor(sensor)} has failed`), createMutedText(reason))));
  renderIfChanged("sensor", options, () => options.map(([label, name]) => new Option(label, name)));
  Object.assign(getElement("sensor"), { value: selectedSensor, hidden: sensors.length < 2 });
  if (getElement("sensor-grid").hidden) return;
  renderIfChanged("tiles", [sensors, selectedSensor], () =>
    states.flatMap((state) => sensorsByState[state]).map(({ sensor, state, value, usual: baseline, reason }) =>
      Object.assign(
        createButton(`problem.${state}`, sensor === selectedSensor, () => onSelect(sensor), createElement("b", formatSensor(sensor)),
          createElement("span", state), createMutedText(formatNumber(value) + (baseline === null ? "" : `, usually ${formatNumber(baseline)}`))),
        { title: reason })));
}

/** Describe the selected `sensor` and its relation to the selected `problem` of `advice`. Either may be undefined. */
export function renderSensorStatus(advice, sensor, problem) {
  renderIfChanged("sensor-status", [sensor, problem, advice.as_of], () => {
    if (!sensor) return [];
    const relation = !problem ? "" : problem.forecast ? "Forecast" : problem.sensors.includes(sensor.sensor) ? "Problem" : "Beside a problem";
    const sentences = [
      sensor.reason ? `${formatReading(sensor)}: ${sensor.reason}.` : `${formatReading(sensor)}.`,
      problem && `${relation}: ${PROBLEM_TITLES[problem.kind].toLowerCase()} ${formatOnset(problem, advice)}.`,
    ];
    return [createElement(`span.key.${sensor.state}`, `${formatSensor(sensor.sensor)}: ${sensor.state}`), createMutedText(sentences.filter(Boolean).join(" "))];
  });
}

/** List the `unmatched` sensors of /api/ties, which are mapped to no road segment. */
export function renderUnmatchedSensors(unmatched) {
  const details = getElement("unmatched");
  details.hidden = !unmatched.length;
  details.querySelector("summary").textContent = `${unmatched.length} not tied to a road`;
  details.querySelector("ul").replaceChildren(...unmatched.map(({ sensor, reason, candidates }) =>
    createElement("li.list-item", createElement("span", formatSensor(sensor)), createMutedText(reason + (candidates.length ? `; near ${candidates.join(", ")}` : "")))));
}

/** Show the likely cause of `problem`, one of those in `advice` or undefined, and the similar days. */
export function renderCause(advice, problem) {
  renderIfChanged("cause", [problem, advice.at.slice(0, 4), advice.problems.length], () => {
    if (!problem) return createPlaceholder(advice.problems.length ? "The selected sensor has no problem." : "There is no problem to explain.");
    const { cause, cause_from: source, matched_cause: matchedCause, matches, region } = problem;
    const differsFromLog = matchedCause !== "unknown" && matchedCause.toLowerCase() !== cause.toLowerCase();
    const explanations = {
      log: `From the log.${differsFromLog ? ` Similar days suggest ${matchedCause}.` : ""}`,
      matches: `${formatPercent(problem.confidence)} of the vote among similar logged events.`,
      calendar: "From the site's calendar.",
    };
    const rows = matches.map((match, index) => [
      createElement(`span.key.day${index}`, formatDateTime(match.time, advice.at)),
      formatEvent(match) || createMutedText("not logged"),
      formatPercent(match.similarity),
    ]);
    const regionText = ["site", "unplaced"].includes(region.name) ? "" : ` Region: ${region.name}.`;
    return [
      createElement("div", createElement("p.cause-name", cause), createElement("p.muted", explanations[source] ?? "Nothing in the log is close enough."),
        ...(source === "log" ? [] : problem.ruled_out.map((excluded) => createElement("p.muted", `Not ${excluded.cause}: ${excluded.reason}.`)))),
      rows.length ? createTable(["Similar day", "Cause · action", "Match"], rows) : createPlaceholder("No earlier day was like this."),
      createElement("p.muted", `Matched on ${formatCount(region.sensors.length, "sensor")} in and around it.${regionText}`),
    ];
  });
}

/** Show the interventions that `advice` recommends for `problem`, with their expected costs. */
export function renderRecommendations(advice, problem) {
  const options = problem?.recommendations ?? [];
  const maxCost = Math.max(...options.map((option) => option.high ?? option.expected_outcome), 1e-9);
  const toWidth = (cost) => formatPercent(Math.max(cost, 0) / maxCost);
  renderIfChanged("recommendations", [options, advice.status, Boolean(problem)], () => {
    if (advice.status !== "ok") return createPlaceholder(`Nothing is recommended on ${advice.status === "stale" ? "stale" : "so little"} data.`);
    if (!problem) return createPlaceholder("Nothing to recommend.");
    if (!options.length) return createPlaceholder("No action is on record for a problem like this. What you save to the log informs the next one.");
    return options.map(({ intervention, expected_outcome: cost, low, high, saving, cases, evidence }) =>
      createElement("div.option",
        createElement("div.row", createElement("h3", intervention === "none" ? "Do nothing" : intervention),
          saving && createElement(saving > 0 ? "span.saving" : "span.error", `${formatPercent(Math.abs(saving))} ${saving > 0 ? "less" : "more"} than no action`)),
        createElement("div.bar", createStyledElement("i", { width: toWidth(cost) }),
          high !== null && createStyledElement("u", { left: toWidth(low), width: toWidth(high - Math.max(low, 0)) })),
        createElement("details",
          createElement("summary", `Cost ${formatNumber(cost)}${high === null ? "" : ` (${formatNumber(low)} to ${formatNumber(high)})`}, from ${formatCount(cases, "case")}`),
          createTable(["Case", "Similarity", "Cost"],
            evidence.map(({ time, similarity, outcome }) => [formatDateTime(time, advice.at), formatPercent(similarity), formatNumber(outcome)])))));
  });
}

/** Fill the form's suggestions with the advice's `causes` and `interventions`. */
export function renderSuggestions({ causes, interventions }) {
  for (const [id, texts] of Object.entries({ causes, interventions })) renderIfChanged(id, texts, () => texts.map((text) => new Option(text)));
}
