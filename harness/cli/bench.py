"""`roadword bench`."""

import importlib
import json
import platform
from pathlib import Path
from pkgutil import iter_modules

import click

import roadword.harness.bench as benchmarks
from roadword.node.cli.options import json_option

_HELPER_MODULES = ("polling", "timing")
CASES = [module.name for module in iter_modules(benchmarks.__path__) if module.name not in _HELPER_MODULES]


@click.command()
@click.argument("cases", nargs=-1, type=click.Choice(CASES))
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    envvar="ROADWORD_DATA",
    show_envvar=True,
    help="A directory of real inputs, with the layout in docs/performance.md.",
)
@json_option
def bench(cases: tuple[str, ...], data: Path | None, as_json: bool) -> None:
    """Benchmark Roadword against the comparable libraries that are installed.

    \b
    Examples:
      roadword bench
      roadword bench commands api
      roadword bench maps --data ~/roadword-data
    """
    timings = []
    for case in cases or CASES:
        click.secho(case, bold=True, err=as_json)
        for timing in importlib.import_module(f"roadword.harness.bench.{case}").run(data):
            timings.append({"case": case, **timing._asdict()})
            line = f"  {timing.what:<44} {timing.value:9.4g} {timing.unit}"
            if timing.peer:
                ratio = timing.peer_value / timing.value
                line += f"  |  {timing.peer}: {timing.peer_value:.4g}, {ratio:.2f}x ours"
            click.echo(f"{line}  ({timing.note})" if timing.note else line, err=as_json)
    if as_json:
        click.echo(json.dumps({"machine": platform.platform(), "timings": timings}, indent=2))
