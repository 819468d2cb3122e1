"""Decision support: current and forecast problems, their likely causes, and ranked interventions."""

from roadword.node.advisor.advice.advisor import Advisor
from roadword.node.advisor.advice.schema import UNKNOWN, Advice, Match, Problem, Recommendation, SensorState

__all__ = ["UNKNOWN", "Advice", "Advisor", "Match", "Problem", "Recommendation", "SensorState"]
