// The fleet page: polls the office, and updates the device list and the map.

import { fetchJson, formatCount, renderWarnings, setText, sleep } from "./common.js";
import { DeviceList } from "./device_list.js";
import { TrafficMap } from "./traffic_map.js";

const POLL_INTERVAL_MS = 4000;

function formatSummary({ manifest_version: version, outdated_devices: outdatedCount, updates, canary_files: canaryFiles }, deviceCount) {
  return [
    formatCount(deviceCount, "device"),
    `manifest ${version}${outdatedCount ? `, not yet confirmed by ${outdatedCount}` : ""}`,
    canaryFiles && "canary rollout in progress",
    updates.pending && `${formatCount(updates.pending, "update")} pending`,
    updates.failed && `${formatCount(updates.failed, "update")} failed`,
  ].filter(Boolean).join(" · ");
}

const deviceList = new DeviceList();
const trafficMap = new TrafficMap();
while (true) {
  try {
    const fleet = await fetchJson("devices");
    setText("summary", formatSummary(fleet.status, fleet.devices.length - fleet.status.devices.revoked));
    renderWarnings(fleet.status.warnings);
    deviceList.setFleet(fleet);
    trafficMap.setVehicles(fleet.devices);
    await trafficMap.update(fleet.status.map);
    setText("error", "");
  } catch (error) {
    setText("error", `No response from the office (${error.message}), so this page is out of date. Retrying.`);
  }
  do await sleep(POLL_INTERVAL_MS);
  while (document.hidden);
}
