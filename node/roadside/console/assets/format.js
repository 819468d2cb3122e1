// Formats values as text. Times are ISO 8601 strings in the site's time zone, and are never converted to the browser's.

const DATE_FORMAT = new Intl.DateTimeFormat("en-GB", { weekday: "short", day: "numeric", month: "short", timeZone: "UTC" });
let streetNames = new Map();

/** Return `time` as HH:MM. */
export const formatTime = (time) => time.slice(11, 16);
/** Return the weekday, day and month of `time`. */
export const formatDate = (time) => DATE_FORMAT.format(new Date(time.slice(0, 10))).replace(",", "");
/** Return the date and time of `time`, omitting the year if it equals that of `referenceTime`. */
export function formatDateTime(time, referenceTime = "") {
  const year = time.slice(0, 4);
  return `${formatDate(time)}${referenceTime.startsWith(year) ? "" : ` ${year}`}, ${formatTime(time)}`;
}
/** Return `fraction` as an integer percentage. */
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
/** Return `value` with at least three significant digits, or a dash for null. */
export const formatNumber = (value) =>
  value?.toLocaleString("en", Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 }) ?? "–";
/** Set the street names, by sensor, that the functions below use. */
export function setStreetNames(names) {
  streetNames = new Map(Object.entries(names));
}
/** Return the street name of `sensor`, or else its own; the empty name denotes the whole site. */
export const formatStreet = (sensor) => streetNames.get(sensor) ?? (sensor || "The site");
/** Return a display name that identifies `sensor`: several sensors may share a street. */
export const formatSensor = (sensor) => formatStreet(sensor) + (streetNames.has(sensor) ? ` (${sensor})` : "");
/** Return `variable` after the street name of its sensor, if that has one. */
export function formatVariable(variable) {
  const street = streetNames.get(variable.replace(/:[^:]*$/, ""));
  return street ? `${street} (${variable})` : variable;
}
/** List the first `maxCount` distinct streets of `sensors`, and count the remainder. */
export function formatStreets(sensors, maxCount = 3) {
  const streets = [...new Set(sensors.map(formatStreet))];
  const separator = streets.some((street) => street.includes(" ")) ? "; " : ", ";
  return streets.slice(0, maxCount).join(separator) + (streets.length > maxCount ? ` and ${streets.length - maxCount} more` : "");
}
/** Return the location of a log entry. */
export const formatLocation = ({ sensors, place, lat, lon }) => formatStreets(sensors, 1) || place || (lat == null ? "whole site" : `${lat}, ${lon}`);
/** Return the cause and the intervention of a log entry or a match. */
export const formatEvent = ({ cause, intervention }) => [cause, intervention].filter(Boolean).join(" · ");
/** Return the measure, the reading and the baseline of an element of the advice's `sensors`. */
export const formatReading = ({ variable, value, usual: baseline }) =>
  `${variable.split(":").at(-1)} ${value === null ? "missing" : formatNumber(value)}${baseline === null ? "" : `, usually ${formatNumber(baseline)}`}`;
