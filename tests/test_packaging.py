import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).parent.parent


def test_a_wheel_built_from_the_sdist_simulates_outside_the_checkout(tmp_path):
    build_command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, CHECKOUT]
    subprocess.run(build_command, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    code = "import roadword.node.cli.main as cli; assert '/site/roadword/' in cli.__file__; cli.main()"
    arguments = ["simulate", "--vehicles", "5", "--minutes", "1", "--seeds", "1", "--json"]
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        check=True,
        stdout=subprocess.PIPE,
    )
    assert json.loads(result.stdout)["policies"]["paper"]["trip_s"] > 0
