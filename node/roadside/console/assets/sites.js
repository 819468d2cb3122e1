// Queries the other sites through the Pattern Match Controller.

import { createElement, formatCount, getElement, postJson } from "./common.js";
import { createPlaceholder, createTable } from "./dom.js";
import { formatDateTime, formatNumber, formatPercent, formatVariable } from "./format.js";

const MIN_EPISODES = 3;

const buildSiteCount = ({ sites }) => [createPlaceholder(`${formatCount(sites.length, "site")} responding. Each stores its own history.`)];

function buildMatches({ at: time, matches, answered, variables, left_out: excluded }) {
  const rows = matches.map((match) => [formatDateTime(match.time, time), formatPercent(match.similarity)]);
  return [
    time && createElement("p", `Most like ${formatDateTime(time)}, on ${formatCount(variables, "variable")} at ${formatCount(answered.length, "site")}.`),
    rows.length ? createTable(["Time", "Similarity"], rows) : createPlaceholder("No time matches."),
    ...excluded.map(({ variable, reason }) => createElement("p.muted", `Left out: ${variable}: ${reason}`)),
  ];
}

function buildImpacts({ site, at: time, problem, episodes, impacts }, localSite) {
  if (!problem.length) return [time && createPlaceholder(`Nothing at ${site} is known to be worse than usual on ${formatDateTime(time)}.`)];
  // Only the local site's street names are known.
  const getLabel = (variable, variableSite) => (variableSite === localSite ? formatVariable(variable) : variable);
  const deviations = problem.slice(0, 3).map(({ variable, value, usual: baseline }) => `${getLabel(variable, site)} is ${formatNumber(value)}, usually ${formatNumber(baseline)}`);
  const episodeTimes = episodes.map((episode) => formatDateTime(episode.time, time)).join(" · ");
  const { affected = [], unaffected, undetermined } = Object.groupBy(impacts, (impact) =>
    impact.effects.length ? "affected" : impact.episodes >= MIN_EPISODES ? "unaffected" : "undetermined");
  const listSites = (title, group) => group && createElement("p.muted", `${title}: ${group.map((impact) => impact.site).join(", ")}`);
  const toRow = ({ variable, horizon_min: horizonMin, change, usual: baseline, worse, episodes: episodeCount }, impactSite) =>
    [getLabel(variable, impactSite), `${formatNumber(horizonMin)} min`, `${change > 0 ? "+" : ""}${formatNumber(change)} from ${formatNumber(baseline)}`, `${worse} of ${episodeCount}`];
  return [
    createElement("p", `At ${site} on ${formatDateTime(time)}, ${deviations.join("; ")}.`),
    createElement("p.muted", `${formatCount(episodes.length, "similar problem")}${episodes.length ? `: ${episodeTimes}` : "."}`),
    ...affected.flatMap((impact) =>
      [createElement("h3", `What followed at ${impact.site}`), createTable(["Variable", "After", "Change", "Worse in"], impact.effects.map((effect) => toRow(effect, impact.site)))]),
    listSites("No significant effect at", unaffected),
    listSites("Too few episodes to test at", undetermined),
  ];
}

/**
 * Enable the cross-site panel for `localSite`. `getSubject()` returns the displayed `time` and the selected problem's `sensors`.
 * Return a function that discards the displayed result and any pending one.
 */
export function enableSiteQueries(localSite, getSubject) {
  const select = getElement("site");
  let latestRequestId = 0;

  async function querySites(path, body, buildResult) {
    const requestId = ++latestRequestId;
    const setResult = (...nodes) => requestId === latestRequestId && getElement("site-results").replaceChildren(...nodes.filter(Boolean));
    setResult(createPlaceholder("Querying the sites…"));
    try {
      const response = await postJson(path, body);
      const names = [...(response.sites ?? []), ...response.missing].map(({ site }) => site).concat(response.answered ?? []);
      for (const name of names) if (![...select.options].some(({ value }) => value === name)) select.add(new Option(name, name));
      setResult(...buildResult(response, localSite), ...response.missing.map(({ site, reason }) => createElement("p.error", `Missing: ${site}: ${reason}`)));
      return names;
    } catch (error) {
      setResult(createElement("p.error", error.message));
    }
  }

  getElement("sites-card").hidden = false;
  select.add(new Option(localSite, localSite));
  getElement("match").onclick = () => querySites("match", { at: getSubject().time }, buildMatches);
  getElement("impact").onclick = () => {
    const { time, sensors } = getSubject();
    querySites("impact", { site: select.value, at: time, sensors: select.value === localSite ? sensors : [] }, buildImpacts);
  };
  querySites("sites", {}, buildSiteCount).then((names) => {
    // A backend console has a name but serves no site.
    if (names && select.length > 1 && !names.includes(localSite)) select.remove(0);
  });
  return () => {
    latestRequestId++;
    getElement("site-results").replaceChildren();
  };
}
