// The texts of the vehicle's page, in a driver's terms.

const MINUTE_MS = 60_000;
const NOTICE_DURATION_S = 45;
const TIME_FORMAT = new Intl.DateTimeFormat([], { timeStyle: "short" });
const COMPASS_POINTS = ["north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west"];
const FEWER_REPORTS = "Some nearby vehicles cannot share traffic with this one. Tell your office.";
// By the component in /api/status. The others do not affect the drive, or have their own headline.
const WARNINGS = {
  radio: "The radio is not working, so there is no traffic news from nearby vehicles. Routes still work.",
  clock: "Waiting for the time from GPS. Until then there is no live traffic or arrival time.",
  mqtt: "No connection to the office. Routes still work.",
  database: "This device cannot save, and may forget the trip when it is switched off. Tell your office.",
  manifest: "This device has a problem with its fleet membership. Tell your office.",
  map: FEWER_REPORTS, skew: FEWER_REPORTS, release: FEWER_REPORTS,
};

/** Format an ISO 8601 time on the browser's clock. */
export const formatTime = (time) => TIME_FORMAT.format(new Date(time));
/** Return the nearest of eight compass points to `bearingDeg`. */
export const formatBearing = (bearingDeg) => COMPASS_POINTS[Math.round(bearingDeg / 45) % 8];

/** Format `seconds`, from 90 as hours and minutes. */
export function formatDuration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** Format `metres`, rounded to what a driver can judge. */
export function formatDistance(metres) {
  return metres < 995 ? `${Math.round(metres / 10) * 10} m` : `${(metres / 1000).toFixed(metres < 9950 ? 1 : 0)} km`;
}

/** Return the distinct messages for the `warnings` of /api/status. */
export const describeWarnings = (warnings) => [...new Set(Object.keys(warnings).map((name) => WARNINGS[name]).filter(Boolean))];

/** Describe the latest reroute or intermediate stop, while it is recent. */
export function describeNotice({ reroute, reached_stop: stop, arrived }) {
  if (reroute?.age_s < NOTICE_DURATION_S) return `${reroute.message}.`;
  return !arrived && stop?.age_s < NOTICE_DURATION_S ? `Reached ${stop.name || "a stop"}.` : "";
}

/** Describe the 90% interval of the arrival time, rounded outwards. An estimator without one gives equal bounds. */
function describeInterval(route) {
  if (!route.arrival || route.earliest_s === route.latest_s) return "";
  const bounds = [route.earliest_arrival, Math.ceil(Date.parse(route.latest_arrival) / MINUTE_MS) * MINUTE_MS];
  return `90% likely: ${bounds.map(formatTime).join(" – ")}`; // formatRange would add dates across midnight
}

/** Return the headline, the detail and the interval for the responses `route`, `destination` and `stops`. */
export function describeTrip(route, destination, stops) {
  const hasFixedLine = destination.properties.fixed_line;
  if (route.arrived) return ["Arrived", route.reached_stop.name];
  if (route.position_state === "no_fix") return ["No GPS fix", "Waiting for a signal. If this lasts under open sky, check the GPS cable."];
  if (route.remaining_s !== null) {
    if (hasFixedLine && route.features.length === 1 && route.remaining_s < 1) return ["Arrived", ""];
    // route.delay_s includes the baseline delay at intersections; only congestion delay is shown.
    const congestionDelayS = route.features.reduce((sum, { properties }) => sum + properties.slow * properties.delay_s, 0);
    const details = [
      route.arrival && `${stops.length > 1 ? "Next stop" : "Arrive"} ${formatTime(route.arrival)}`,
      formatDistance(route.distance_m),
      congestionDelayS ? `${formatDuration(Math.min(congestionDelayS, route.delay_s))} of delay` : "no jam known",
      hasFixedLine && "fixed line",
    ];
    return [formatDuration(route.remaining_s), details.filter(Boolean).join(" · "), describeInterval(route)];
  }
  if (route.position_state === "off_map" && (destination.geometry || hasFixedLine)) {
    return ["Off the map", route.approach ? "The route starts when you are near the road." : "Drive to a road on the map, and the route starts there."];
  }
  if (hasFixedLine) return ["Off the line", "Times return when the vehicle does."];
  return destination.geometry ? ["No route", "No road that this vehicle may use leads there."] : ["No destination", "Search, or tap the map."];
}

/** Describe the `error` of a request. */
export function describeError(error) {
  if (!error.status) return "The device does not respond. Try again when it is connected.";
  if (error.message.includes("no road within")) return "There is no road near that point that this vehicle may use.";
  if (error.message.includes("fixed line")) return "This vehicle follows a fixed line.";
  if (error.message.includes("no street names")) return "This map has no street names. Tap the map instead.";
  return error.message.includes("length <=") ? "The list of stops is full." : error.message;
}
