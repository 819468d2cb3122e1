import subprocess
import sys


def test_deferred_modules_load_on_first_use():
    code = """
import sys
from roadword.node.daemon.allocator import defer_imports
defer_imports()
import numpy, roadword.node.daemon.device, scipy.sparse.csgraph as graphs
assert not {"numpy.f2py.rules", "numpy.polynomial.chebyshev", "scipy.linalg"} & set(sys.modules)
numpy.testing.assert_equal(graphs.laplacian(numpy.ones((2, 2))), [[1, -1], [-1, 1]])
"""
    subprocess.run([sys.executable, "-c", code], check=True)
