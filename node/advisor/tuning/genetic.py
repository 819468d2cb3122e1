"""The genetic algorithm. It is deterministic for a seed and loss function, so a run resumes by replay."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from pymoo.algorithms.soo.nonconvex.ga import GA
from pymoo.config import Config
from pymoo.core.problem import Problem
from pymoo.core.termination import NoTermination
from pymoo.operators.crossover.ux import UniformCrossover
from pymoo.operators.mutation.bitflip import BitflipMutation

from roadword.node.advisor.forecast import ForecastSettings
from roadword.node.advisor.tuning.chromosome import BITS, decode, encode
from roadword.node.advisor.tuning.surrogate import Surrogate

POPULATION, OFFSPRING = 12, 6
MEAN_FLIPS = 3  # bits per mutation
SURROGATE_EVALUATIONS = 48  # the best of these form a warm start's initial population
type LossFunction = Callable[[list[ForecastSettings]], Sequence[float]]

Config.warnings["not_compiled"] = False  # pymoo would print it to stdout


def run_genetic_search(
    compute_losses: LossFunction,
    evaluations: int,
    seed: int,
    starts: Sequence[ForecastSettings] = (),
    surrogate: Surrogate | None = None,
) -> Iterator[tuple[ForecastSettings, float]]:
    """Yield (settings, loss) for each of `evaluations` candidates.

    The initial population is the best of `starts` and the proposals of `surrogate`. Without `surrogate` it is
    `starts` and their mutants, and without either it is random.
    """
    rng = np.random.default_rng(seed)
    starts = list(dict.fromkeys(decode(encode(start)) for start in starts))[:POPULATION]
    guided: dict[ForecastSettings, float] = {}
    while surrogate and len(guided) < min(evaluations, SURROGATE_EVALUATIONS):
        index = len(guided)
        settings = starts[index] if index < len(starts) else surrogate.propose_settings(guided, rng)
        (guided[settings],) = compute_losses([settings])
        yield settings, guided[settings]
    if guided:
        population = np.array([encode(best) for best in sorted(guided, key=guided.__getitem__)[:POPULATION]])
    else:
        population = rng.random((POPULATION, BITS)) < (2 * MEAN_FLIPS / BITS if starts else 0.5)
        if starts:
            population[: len(starts)] = False
            population ^= np.resize([encode(start) for start in starts], population.shape)
    algorithm = GA(
        pop_size=POPULATION,
        n_offsprings=OFFSPRING,
        sampling=population,
        crossover=UniformCrossover(),
        mutation=BitflipMutation(prob=1.0, prob_var=MEAN_FLIPS / BITS),
    )
    algorithm.setup(Problem(n_var=BITS, xl=0, xu=1, vtype=bool), termination=NoTermination(), seed=seed)
    if guided:
        offspring, evaluations = algorithm.ask(), evaluations - len(guided)
        known_losses = np.array([[guided[decode(bits)]] for bits in offspring.get("X")])
        algorithm.tell(infills=offspring.set("F", known_losses))
    while evaluations > 0:
        offspring = algorithm.ask()[:evaluations]
        candidates = [decode(chromosome) for chromosome in offspring.get("X")]
        losses = compute_losses(candidates)
        yield from zip(candidates, losses, strict=True)
        algorithm.tell(infills=offspring.set("F", np.array(losses)[:, None]))
        evaluations -= len(candidates)
