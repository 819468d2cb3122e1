"""Fault-injection fuzzing, and the invariants that it checks."""
