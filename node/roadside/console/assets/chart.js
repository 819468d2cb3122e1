// Plots the readings against the baseline and similar days, with the forecast and its prediction interval.

import { createElement, getElement } from "./common.js";
import { createMutedText, createPlaceholder, renderIfChanged } from "./dom.js";
import { formatDate, formatDateTime, formatNumber, formatPercent, formatTime } from "./format.js";

const HEIGHT_PX = 230;
const MARGIN_PX = { top: 18, bottom: 22, right: 8 };
const TIME_LABEL_WIDTH_PX = 64;
const HOUR_MS = 3600000, DAY_MS = 24 * HOUR_MS;
const LABEL_INTERVALS_MS = [0.25, 0.5, 1, 2, 3, 6, 12, 24, 48].map((hours) => hours * HOUR_MS);
const DENSE_POINT_COUNT = 150; // more points are drawn with thinner lines
let latestData = "";

function createSvg(tagName, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Returns round tick values that span `values` and zero.
function computeTicks(values) {
  const [min, max] = [Math.min(0, ...values), Math.max(0, ...values)];
  const minStep = (max - min || 1) / 4;
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = magnitude * [1, 2, 2.5, 5, 10].find((factor) => factor * magnitude >= minStep);
  const firstIndex = Math.floor(min / step);
  return Array.from({ length: Math.max(Math.ceil(max / step) - firstIndex, 1) + 1 }, (_, index) => (firstIndex + index) * step);
}

// Returns the index and the text of up to about `maxCount` labels, at round local times.
function computeTimeLabels(times, maxCount) {
  const localMs = times.map((time) => Date.parse(`${time.slice(0, 19)}Z`));
  const minIntervalMs = (localMs.at(-1) - localMs[0]) / maxCount;
  const intervalMs = LABEL_INTERVALS_MS.find((candidate) => candidate >= minIntervalMs) ?? DAY_MS * Math.ceil(minIntervalMs / DAY_MS);
  // The weekday is omitted if the labels are over two days apart, and otherwise the month.
  const formatDay = (time) => formatDate(time).split(" ").toSpliced(intervalMs > 2 * DAY_MS ? 0 : 2, 1).join(" ");
  const startsPeriod = (index, periodMs) => Math.floor(localMs[index] / periodMs) > Math.floor(localMs[index - 1] / periodMs);
  return [...times.keys()].filter((index) => startsPeriod(index, intervalMs))
    .map((index) => [index, startsPeriod(index, DAY_MS) ? formatDay(times[index]) : formatTime(times[index])]);
}

function createPlot({ times, now: nowIndex, today, usual: baseline, alarms, days, forecast, variable }, width) {
  const allSeries = [today, baseline, ...days.map((day) => day.values), forecast.flatMap(({ low, high }) => [low, high])];
  const ticks = computeTicks(allSeries.flat().filter((value) => value !== null));
  const left = 12 + 7 * Math.max(...ticks.map((tick) => formatNumber(tick).length));
  const [right, bottom] = [width - MARGIN_PX.right, HEIGHT_PX - MARGIN_PX.bottom];
  const toX = (index) => left + ((right - left) * index) / (times.length - 1);
  const toY = (value) => bottom - ((bottom - MARGIN_PX.top) * (value - ticks[0])) / (ticks.at(-1) - ticks[0]);
  const toPathData = (points) => `M${points.map(([index, value]) => `${toX(index)} ${toY(value)}`).join("L")}`;
  const createPath = (className, pathData) => createSvg("path", { class: className, d: pathData });
  const createLabel = (text, x, y, anchor) => createSvg("text", { x, y, "text-anchor": anchor }, text);
  // The readings on either side of a gap are drawn as dots, joined by a dashed line.
  const createSeries = (className, values) => {
    const points = [...values.entries()].filter(([, value]) => value !== null);
    const joinPoints = (acrossGaps) =>
      points.map(([index, value], rank) => `${rank && index > points[rank - 1][0] + 1 === acrossGaps ? "L" : "M"}${toX(index)} ${toY(value)}`).join("");
    const dots = points.filter(([index]) => values[index - 1] === null || values[index + 1] === null).map((point) => `${toPathData([point])}h0`);
    return createSvg("g", { class: className }, createPath("gap", joinPoints(true)), createPath("observed", joinPoints(false)), createPath("dots", dots.join("")));
  };
  const getForecastPoints = (key) => [[nowIndex, today[nowIndex]], ...forecast.map((step) => [step.index, step[key]])].filter(([, value]) => value !== null);

  const labels = computeTimeLabels(times, (right - left) / TIME_LABEL_WIDTH_PX).filter(([index]) => toX(index) < width - TIME_LABEL_WIDTH_PX / 2);
  const isDense = times.length > DENSE_POINT_COUNT;
  const description = `${variable} from ${formatDateTime(times[0])} to ${formatDateTime(times[nowIndex])}`;
  return createSvg("svg", { viewBox: `0 0 ${width} ${HEIGHT_PX}`, class: isDense ? "dense" : "", role: "img", "aria-label": description },
    ...alarms.map(([first, last]) => createPath("alarm", `M${Math.max(toX(first - 1), left) - 1} ${MARGIN_PX.top}H${toX(last) + 1}V${bottom}H${Math.max(toX(first - 1), left) - 1}Z`)),
    ...ticks.flatMap((tick) => [createPath("gridline", `M${left} ${toY(tick)}H${right}`), createLabel(formatNumber(tick), left - 6, toY(tick) + 4, "end")]),
    ...labels.map(([index, text]) => createLabel(text, toX(index), HEIGHT_PX - 4, "middle")),
    createPath("now", `M${toX(nowIndex)} ${MARGIN_PX.top - 3}V${bottom}`), createLabel(formatTime(times[nowIndex]), Math.min(toX(nowIndex), width - 18), 10, "middle"),
    forecast.length ? createPath("interval", `${toPathData([...getForecastPoints("high"), ...getForecastPoints("low").reverse()])}Z`) : "",
    createSeries("baseline", baseline),
    ...days.map((day, index) => createSeries(`day day${index}`, day.values)),
    forecast.length ? createPath("forecast", toPathData(getForecastPoints("value"))) : "",
    createSeries("today", today),
    ...getForecastPoints("value").map(([index, value]) => createSvg("circle", { class: index === nowIndex ? "today" : "forecast", cx: toX(index), cy: toY(value), r: isDense ? 2 : 4 })));
}

function createForecastCells({ latest, usual: baselines, now: nowIndex, times, forecast, no_forecast: reason }) {
  const { time, value: reading, usual: baseline } = latest ?? { time: times[nowIndex], usual: baselines[nowIndex] };
  const isToday = time.slice(0, 10) === times[nowIndex].slice(0, 10);
  const createCell = (className, title, value, note) =>
    createElement(`div.${className}`, createMutedText(title), createElement("b", formatNumber(value)), createMutedText(note));
  return [
    createCell("today", isToday ? `At ${formatTime(time)}` : formatDateTime(time, time), reading, `usually ${formatNumber(baseline)}`),
    ...forecast.map((step) => createCell("forecast", `In ${formatNumber(step.horizon_min)} min, ${formatTime(step.time)}`, step.value, `${formatNumber(step.low)} to ${formatNumber(step.high)}`)),
    !forecast.length && createCell("baseline", "No forecast", null, reason),
  ];
}

function createLegend({ forecast, coverage, alarms, days, times }) {
  const setHighlight = (index, enabled) => getElement("chart").querySelector(`.day${index}`)?.classList.toggle("highlighted", enabled);
  return [
    createElement("li.key.today", "Reading"),
    forecast.length && createElement("li.key.forecast", `Forecast, with its ${formatPercent(coverage)} interval`),
    createElement("li.key.baseline", "Usual"),
    alarms.length && createElement("li.key.alarm", "Alarm"),
    ...days.map((day, index) => Object.assign(createElement(`li.key.day${index}`, `Similar: ${formatDateTime(day.time, times[0])}`),
      { onpointerenter: () => setHighlight(index, true), onpointerleave: () => setHighlight(index, false) })),
  ];
}

/** Render `data`, which is a response of /api/chart or a placeholder string. `pendingVariable` is the one being loaded. */
export function renderChart(data, pendingVariable) {
  latestData = data;
  const hasData = typeof data === "object";
  const width = getElement("chart").clientWidth;
  const variables = hasData ? data.variables : [];
  renderIfChanged("chart", [data, width], () => (hasData ? createPlot(data, width) : createPlaceholder(data)));
  renderIfChanged("forecast", data, () => hasData && createForecastCells(data));
  renderIfChanged("legend", data, () => hasData && createLegend(data));
  if ([...getElement("variable").options].some(({ value }) => value === pendingVariable)) return; // retains its focus
  renderIfChanged("variable", variables, () => variables.map((name) => new Option(name.split(":").at(-1), name)));
  Object.assign(getElement("variable"), { value: data?.variable, hidden: !variables.length });
}

addEventListener("resize", () => renderChart(latestData));
