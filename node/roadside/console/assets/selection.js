// The selected sensor and problem, which always belong together in the displayed advice.

const ABNORMAL_STATES = ["congested", "unusual"];

const getDeviation = ({ value, usual: baseline }) => Math.abs(Math.log(((value ?? baseline) + 1) / (baseline + 1))) || 0;

function findWorstSensor(sensors, problem) {
  const names = new Set(problem?.sensors);
  const ranked = sensors.filter(({ sensor }) => names.has(sensor)).sort((a, b) => getDeviation(b) - getDeviation(a));
  return ranked[0] ?? sensors.find(({ state }) => state === "normal") ?? sensors[0];
}

/** Follows the first problem until the operator selects a problem or a sensor. */
export class Selection {
  sensor; // an element of the advice's `sensors`
  problem; // an element of its `problems`
  variable; // undefined for the one that determined the sensor's state
  #mode = "default"; // or "problem" or "sensor": what the operator selected
  #sensorName;
  #problemId;

  /** Whether the operator has selected anything. */
  get isManual() {
    return this.#mode !== "default";
  }

  selectProblem({ id }) {
    [this.#mode, this.#problemId, this.#sensorName, this.variable] = ["problem", id];
  }

  selectSensor(name) {
    [this.#mode, this.#sensorName, this.variable] = ["sensor", name];
  }

  /** Stop following the first problem. */
  pin() {
    if (this.#mode === "default" && this.problem) this.#mode = "problem";
  }

  /** Retain the sensor of an operator's selection, for advice of another time. */
  retainSensor() {
    if (this.#mode === "problem") this.#mode = "sensor";
  }

  /** Set `sensor` and `problem` from the advice's `sensors` and `problems`. */
  resolve({ sensors, problems }) {
    const previous = problems.find(({ id }) => id === this.#problemId);
    let sensor = sensors.find((candidate) => candidate.sensor === this.#sensorName);
    if (this.#mode === "default") sensor = findWorstSensor(sensors, problems[0]);
    else if (this.#mode === "problem" && previous && !previous.sensors.includes(this.#sensorName)) sensor = findWorstSensor(sensors, previous);
    if (sensor && sensor.sensor !== this.#sensorName) [this.#sensorName, this.variable] = [sensor.sensor];
    this.sensor = sensor;
    // A recurring jam or a blocked road beside an alarm is no problem of its own.
    this.problem = sensor && (problems.find((problem) => problem.sensors.includes(sensor.sensor))
      ?? problems.find(({ forecast, region }) => !forecast && ABNORMAL_STATES.includes(sensor.state) && region.sensors.includes(sensor.sensor)));
    if (this.problem) this.#problemId = this.problem.id;
  }
}
