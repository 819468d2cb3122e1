"""Benchmarks for `roadword bench`. Each case is a module whose `run(data_directory)` yields Timings."""
