"""An office that tests operate through its commands."""

from click.testing import CliRunner

from roadword.node.cli.main import main
from roadword.node.office.config import load_office
from roadword.node.office.registry import read_registry


def run_command(*arguments, exit_code=0, **options):
    """Run `roadword` with `arguments` in this process, and return its output."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == exit_code, result.output
    return result.output


class OfficeFixture:
    def __init__(self, directory, *options):
        self.directory = directory
        self.run("create", *options)

    @property
    def registry(self):
        return read_registry(load_office(self.directory)[1])

    def run(self, command, *arguments, **options):
        return run_command("fleet", command, self.directory, *arguments, **options)

    def enroll(self, name):
        self.run("enroll", name, "-o", file := self.directory.with_name(f"{name}.enrollment"))
        return file

    def enroll_node(self, node, keeps_shared_key=False):
        """Enroll the DaemonFixture `node` under the name of its directory, and return it."""
        if not keeps_shared_key:
            node.paths.get_secret_path("fleet.key").unlink()
        run_command("init", node.file, "--enrollment", self.enroll(node.file.parent.name))
        return node

    def write_manifest(self):
        self.run("manifest", "-o", file := self.directory.with_name(f"{self.registry.version}.manifest"))
        return file
