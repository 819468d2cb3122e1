// The next turn, and the lists of stops and instructions.

import { createElement, getElement, setText } from "./common.js";
import { formatDistance, formatTime } from "./driver_text.js";
import { createManeuverIcon } from "./icons.js";

const FOLLOWING_TURN_M = 150; // a turn this soon after the next one is announced with it

/** Show the next turn of the response `route`, or the way to the road. */
export function renderTurn({ approach, next_turn: turn, steps }) {
  const next = approach ?? turn;
  getElement("turn").hidden = !next;
  if (!next) return;
  const icon = createManeuverIcon(approach ? "straight" : steps[turn.step].maneuver);
  if (approach) icon.style.rotate = `${approach.bearing_deg}deg`;
  getElement("turn-icon").replaceChildren(icon);
  setText("turn-distance", next.distance_m < 10 ? "Now" : formatDistance(next.distance_m));
  setText("turn-instruction", next.instruction);
  const following = approach ? steps?.[0] : steps[turn.step].distance_m < FOLLOWING_TURN_M && steps[turn.step + 1];
  setText("turn-following", following ? `Then: ${following.instruction}` : "");
}

/** List the `steps` of /api/route. */
export function renderSteps(steps) {
  const createRow = ({ maneuver, instruction, distance_m: distanceM }) =>
    createElement("li", createManeuverIcon(maneuver), createElement("p", instruction, distanceM && createElement("small", formatDistance(distanceM))));
  getElement("steps").replaceChildren(...steps.map(createRow));
}

let stopsKey = "";

/** List the properties of `stops`. Their buttons call `onEdit(newStops, description)`. */
export function renderStops(stops, onEdit) {
  const list = getElement("stops");
  const createButton = (text, label, editedStops, description) => {
    const button = Object.assign(createElement("button", text), { ariaLabel: label, disabled: !editedStops });
    button.onclick = () => onEdit(editedStops, description);
    return button;
  };
  const createRow = (stop, index) =>
    createElement(
      "li",
      createElement("p", `${index + 1}. ${stop.name || "Unnamed road"}`, createElement("small")),
      createButton("↑", `Move stop ${index + 1} earlier`, index && stops.toSpliced(index - 1, 2, stop, stops[index - 1]), "Stop moved."),
      createButton("✕", `Remove stop ${index + 1}`, stops.toSpliced(index, 1), "Stop removed."),
    );
  // Replacing the rows at each poll would discard the focus, and a tap in progress.
  if (stopsKey !== (stopsKey = JSON.stringify(stops, ["lat", "lon", "name"]))) list.replaceChildren(...stops.map(createRow));
  for (const [index, element] of list.querySelectorAll("small").entries()) {
    element.textContent = stops[index].arrival ? formatTime(stops[index].arrival) : "";
  }
}
