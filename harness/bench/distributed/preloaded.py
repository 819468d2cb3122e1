"""Imported only by the fork server, so that the site processes inherit the loaded modules and kernels."""

import tempfile
from pathlib import Path

import numpy as np

from roadword.harness.bench.distributed.cluster_fixture import write_site
from roadword.node.advisor.history import TimeGrid, Variable
from roadword.node.roadside.controller.site_index import SiteIndex

with tempfile.TemporaryDirectory() as _directory:
    _values = np.arange(1000, dtype=np.float32)[:, None]
    write_site(Path(_directory), TimeGrid(0, 300, len(_values)), [Variable("level")], _values)
    SiteIndex(Path(_directory), None)
