// The recorded frames of one policy, and the traffic state at any time between them.

const MAX_SPEED_MPS = 70; // a faster move is a jump to a new trip's origin, and is not interpolated

class Recording {
  /** `tables` are the decoded tables of `run`, which is one of `playback.runs`. */
  constructor(run, tables, playback) {
    Object.assign(this, { run, tables, playback });
    this.congestedCounts = run.times.map((_, index) => this.#getRow("inCongestion", index).reduce((a, b) => a + b, 0));
    let totalS = 0;
    this.congestedTimesS = run.times.map((timeS, index) => (totalS += index && this.congestedCounts[index - 1] * (timeS - run.times[index - 1])));
  }

  /** Return the last frame at or before `timeS`, with interpolated positions and awareness as fractions. */
  getState(timeS) {
    const { links, linkStarts } = this.tables;
    const { awarenessLevels, vehicleCount } = this.playback;
    const index = Math.max(0, this.run.times.findLastIndex((frameTimeS) => frameTimeS <= timeS));
    return {
      vehicleCount,
      positionsM: this.#interpolatePositions(index, timeS),
      nodeAwareness: Float32Array.from(this.#getRow("nodeAwareness", index), (level) => level / awarenessLevels),
      // Negative for a segment that is not congested.
      segmentAwareness: Float32Array.from(this.#getRow("segmentStates", index), (state) => (state - 1) / awarenessLevels),
      inCongestion: this.#getRow("inCongestion", index),
      links: links.subarray(2 * linkStarts[index], 2 * linkStarts[index + 1]),
      meanAwareness: this.run.meanAwareness[index],
      receivedCount: this.run.receivedCounts[index],
      congestedCount: this.congestedCounts[index],
      congestedTimeS: this.congestedTimesS[index],
    };
  }

  #getRow(tableName, index) {
    const { columnCount } = this.run.tables[tableName];
    return this.tables[tableName].subarray(index * columnCount, (index + 1) * columnCount);
  }

  #interpolatePositions(index, timeS) {
    const [{ times }, { positionStepM }] = [this.run, this.playback];
    const nextIndex = Math.min(index + 1, times.length - 1);
    const intervalS = times[nextIndex] - times[index];
    const fraction = intervalS ? Math.max(0, timeS - times[index]) / intervalS : 0;
    const [start, end] = [this.#getRow("positions", index), this.#getRow("positions", nextIndex)];
    const positionsM = new Float32Array(start.length);
    for (let i = 0; i < start.length; i += 2) {
      const [east, north] = [end[i] - start[i], end[i + 1] - start[i + 1]];
      const weight = Math.hypot(east, north) * positionStepM > MAX_SPEED_MPS * intervalS ? 0 : fraction;
      positionsM[i] = (start[i] + east * weight) * positionStepM;
      positionsM[i + 1] = (start[i + 1] + north * weight) * positionStepM;
    }
    return positionsM;
  }
}
