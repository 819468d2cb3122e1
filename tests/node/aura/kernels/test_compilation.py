"""SIMD paths and the JIT cache. Both are selected at import, so these tests start subprocesses."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding, ir

import roadword.node
from roadword.node.aura import VECTOR_PATH, Memory
from roadword.node.aura.kernels import simd_shuffle

X86_PATHS = {
    "AVX-512 VBMI": "+avx512f,+avx512bw,+avx512vbmi",
    "AVX-512": "+avx512f,+avx512bw",
    "AVX2": "+avx,+avx2",
    "SSSE3": "+ssse3",
    "generic": "+sse2",
}
SEARCH_SCRIPT = """
import pickle, sys
from roadword.node.aura import VECTOR_PATH
results = [memory.search(**options) for memory, options in pickle.load(sys.stdin.buffer)]
pickle.dump((VECTOR_PATH, results), sys.stdout.buffer)
"""


def run_python(script, stdin=b"", **environment):
    process = subprocess.run(
        [sys.executable, "-c", script], input=stdin, env=os.environ | environment, capture_output=True
    )
    assert process.returncode == 0, process.stderr.decode()
    return process.stdout


@pytest.mark.parametrize("path", [path for path in X86_PATHS if path != VECTOR_PATH])
def test_x86_path_matches_matrix_product(path):
    if not all(binding.get_host_cpu_features().get(name[1:]) for name in X86_PATHS[path].split(",")):
        pytest.skip(f"this CPU cannot run the {path} path")
    rng = np.random.default_rng(0)
    records = rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 21)) / 3
    records[:, 0] = records[:, 0] > 0
    records[rng.random(records.shape) < 0.02] = np.nan
    cases = [
        (Memory(bins, categorical=[0]).fit(records[30:]), {"queries": records[:30], **options})
        for bins in (15, 32, 255)
        for options in ({}, {"mask": rng.random(21) < 0.3}, {"weights": rng.integers(256, size=21)})
    ]
    output = run_python(
        SEARCH_SCRIPT, pickle.dumps(cases), NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=X86_PATHS[path]
    )
    active_path, results = pickle.loads(output)
    assert active_path == path
    for (memory, options), (scores, ids) in zip(cases, results, strict=True):
        sums = memory.query_vector(options.pop("queries"), **options).astype(float) @ memory.matrix()
        np.testing.assert_array_equal(ids, np.argsort(-sums, kind="stable")[:, :10])
        np.testing.assert_array_equal(scores, np.take_along_axis(sums, ids, 1))


def test_neon_lookup_compiles():
    triple, table, lanes = "aarch64-linux-gnu", *(ir.VectorType(ir.IntType(8), count) for count in (16, 128))
    module = ir.Module()
    module.triple = triple
    function = ir.Function(module, ir.FunctionType(lanes, [table, lanes]), "lookup")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(
        simd_shuffle.lookup_with_shuffle(builder, simd_shuffle.select_shuffle(triple, ""), *function.args)
    )
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine()
    assert machine.emit_assembly(binding.parse_assembly(str(module))).count("\ttbl\t") == 8
    assert simd_shuffle.select_shuffle("armv7l-linux-gnueabihf", "+neon") is None


def test_cache_needs_no_writable_install_and_is_invalidated_by_source_changes(tmp_path):
    package = tmp_path / "roadword"
    shutil.copytree(
        Path(roadword.node.__file__).parent, package / "node", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "__init__.py").touch()
    blocked = package / "node/aura/kernels/__pycache__"
    blocked.touch()  # a regular file at the directory's path blocks even root
    script = """
from roadword.node.aura import Binning
from roadword.node.aura.kernels.encoding import encode_rows
assert Binning([[0, 1, 2]]).encode([1.5]) == 1
print(len(encode_rows.stats.cache_hits))
"""
    environment = {"PYTHONPATH": tmp_path, "TMPDIR": tmp_path, "HOME": blocked, "XDG_CACHE_HOME": blocked}
    environment |= {"NUMBA_CACHE_DIR": "", "CACHE_DIRECTORY": ""}
    assert [int(run_python(script, **environment)) for _ in range(2)] == [0, 1]
    with (package / "node/aura/kernels/simd.py").open("a") as source:
        source.write("# changed\n")
    assert int(run_python(script, **environment)) == 0


def test_missing_numba_error_names_the_extra():
    script = """
import sys
sys.modules["numba"] = None
from roadword.node.common.errors import RoadwordError
try:
    import roadword.node.aura
except RoadwordError as error:
    print(error)
"""
    assert b"needs the 'roadside' extra" in run_python(script)


def test_vehicle_does_not_import_numba():
    script = (
        "import sys, roadword.node.cli.main, roadword.node.daemon.node_driver; print('numba' in sys.modules)"
    )
    assert run_python(script).strip() == b"False"
