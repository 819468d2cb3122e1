"""Reproduction of the experiments of Szczurek, Xu, Lin and Wolfson."""
