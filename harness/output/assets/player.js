// The playback clock and controls of both map panels.

const MAX_PLAYBACK_S = 30; // the default speed is the lowest that plays the whole run in this time
const MAX_FRAME_INTERVAL_S = 0.25; // limits the jump when a hidden tab becomes visible
const MAX_LIVE_SYNC_SEGMENTS = 20000; // with more, the other panel follows only when a gesture ends

const getElement = (id) => document.getElementById(id);
const formatClock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

class Player {
  async start(playback) {
    const roads = await decodeTables(playback.roads, decodeLines);
    const [west, south, east, north] = playback.bounds;
    this.scene = { congestedLines: await decodeLines(playback.congestedLines), extentM: Math.sqrt((east - west) * (north - south)) };
    getElement("player").classList.add("ready");
    this.panels = [...document.querySelectorAll(".map-panel")].map((element) => new MapPanel(element, playback, () => (this.isDirty = true)));
    this.#bindMapControls(roads, toBounds(playback.bounds));
    await Promise.all(this.panels.map((panel) => panel.loadRecording()));

    this.startS = Math.min(...playback.runs.map((run) => run.times[0]));
    this.endS = Math.max(...playback.runs.map((run) => run.times.at(-1)));
    this.#bindClockControls();
    // With reduced motion, pause in the middle of the run, when reports have propagated.
    const prefersReducedMotion = matchMedia("(prefers-reduced-motion: reduce)").matches;
    this.#seek(prefersReducedMotion ? (this.startS + this.endS) / 2 : this.startS);
    this.#setPlaying(!prefersReducedMotion);
    requestAnimationFrame((nowMs) => this.#advanceFrame(nowMs, nowMs));
  }

  #bindClockControls() {
    const [scrubber, speedSelect] = [getElement("scrubber"), getElement("speed")];
    Object.assign(scrubber, { min: this.startS, max: this.endS });
    scrubber.oninput = () => {
      this.#setPlaying(false);
      this.#seek(scrubber.valueAsNumber);
    };
    getElement("play").onclick = () => this.#setPlaying(!this.isPlaying);
    const speeds = [...speedSelect.options].map((option) => Number(option.value));
    speedSelect.value = speeds.find((speed) => speed * MAX_PLAYBACK_S >= this.endS - this.startS) ?? speeds.at(-1);
  }

  #bindMapControls(roads, bounds) {
    const maps = this.panels.map((panel) => panel.map);
    const view = new SharedView(maps, bounds, Object.values(roads).flat().length > MAX_LIVE_SYNC_SEGMENTS ? "moveend" : "move");
    for (const map of maps) map.setRoads(roads);
    getElement("zoom-in").onclick = () => maps[0].zoomIn();
    getElement("zoom-out").onclick = () => maps[0].zoomOut();
    getElement("zoom-fit").onclick = () => view.fitBounds();
  }

  #setPlaying(isPlaying) {
    this.isPlaying = isPlaying;
    getElement("play").textContent = isPlaying ? "Pause" : "Play";
  }

  #seek(timeS) {
    Object.assign(this, { timeS, isDirty: true });
    Object.assign(getElement("scrubber"), { value: timeS, ariaValueText: formatClock(timeS) });
    getElement("clock").textContent = `${formatClock(timeS)} / ${formatClock(this.endS)}`;
  }

  #advanceFrame(nowMs, previousMs) {
    if (this.isPlaying) {
      const timeS = this.timeS + Math.min((nowMs - previousMs) / 1000, MAX_FRAME_INTERVAL_S) * getElement("speed").value;
      this.#seek(timeS > this.endS ? this.startS : timeS);
    }
    if (this.isDirty) for (const panel of this.panels) panel.drawFrame(this.timeS, this.scene);
    this.isDirty = false;
    requestAnimationFrame((nextMs) => this.#advanceFrame(nextMs, nowMs));
  }
}

getElement("notice").textContent = "Loading the playback…";
new Player().start(JSON.parse(getElement("playback").textContent)).catch((error) => {
  getElement("player").classList.remove("ready");
  getElement("notice").textContent = `This browser cannot show the playback: ${error.message}`;
  throw error;
});
