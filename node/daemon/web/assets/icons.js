// SVG icons on a 24 x 24 grid.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const STRAIGHT = "M12 21V4M6 10l6-6 6 6";
const SLIGHT = "M8 21v-8L18 4M10 4h8v8";
const ROUNDABOUT = "M10 22v-5a5 5 0 1 1 .1 0M14 8l6-5M15 3h5v5";
// For a maneuver to the right. One to the left is its mirror image.
const MANEUVER_PATHS = {
  right: "M6 21v-8a4 4 0 0 1 4-4h10M15 4l5 5-5 5",
  sharp_right: "M6 21V4l13 13M19 9v8h-8",
  slight_right: SLIGHT, keep_right: SLIGHT, exit_right: SLIGHT,
  u_turn: "M18 21V9a5 5 0 0 0-10 0v9M3 13l5 5 5-5",
  roundabout: ROUNDABOUT, roundabout_exit: ROUNDABOUT,
  arrive: "M6 22V3h13l-3 5 3 5H6",
};

/** Return an SVG element that draws `pathData`. */
export function createIcon(pathData) {
  const icon = document.createElementNS(SVG_NAMESPACE, "svg");
  icon.setAttribute("viewBox", "0 0 24 24");
  icon.appendChild(document.createElementNS(SVG_NAMESPACE, "path")).setAttribute("d", pathData);
  return icon;
}

/** Return the icon for the `maneuver` of a step. */
export function createManeuverIcon(maneuver) {
  const icon = createIcon(MANEUVER_PATHS[maneuver.replace("left", "right")] ?? STRAIGHT);
  icon.classList.add("maneuver");
  if (maneuver.endsWith("left")) icon.style.scale = "-1 1";
  return icon;
}
