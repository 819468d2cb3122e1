"""The examples file: labelled reports that simulations and nodes append, and that training reads."""

from roadword.node.training_data.reader import ExampleSet, read_examples
from roadword.node.training_data.writer import ExampleWriter

__all__ = ["ExampleSet", "ExampleWriter", "read_examples"]
