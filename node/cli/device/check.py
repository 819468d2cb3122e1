"""`roadword check`."""

import json
from pathlib import Path

import click

from roadword.node.cli.device.run import load_device
from roadword.node.cli.options import SYSTEM_CONFIG_DIRECTORY, config_argument, json_option


@click.command()
@config_argument
@json_option
def check(file: Path, as_json: bool) -> None:
    """Check a configuration and the files that it names, without sending or changing anything.

    It fails if the node would not start. An unavailable dependency, such as gpsd, is only a warning.

    \b
    Examples:
      roadword check
      roadword check /etc/roadword --json
    """
    from roadword.node.cli.device.service_check import check_unit
    from roadword.node.common.errors import RoadwordError
    from roadword.node.daemon.device_checks import run_device_checks
    from roadword.node.daemon.monitoring.preflight_checks import CheckResult, run_check

    try:
        device, as_service = load_device(file), file.absolute().parent == SYSTEM_CONFIG_DIRECTORY
        results = run_device_checks(device, as_service)
        if as_service:
            results.append(run_check(check_unit, device))
    except RoadwordError as error:
        if not as_json:
            raise
        results = [CheckResult("configuration", "error", str(error))]
    is_ok = all(result.level != "error" for result in results)
    if as_json:
        click.echo(json.dumps({"ok": is_ok, "findings": [result._asdict() for result in results]}, indent=2))
    else:
        for part, level, text in results:
            colour = {"ok": "green", "warning": "yellow", "error": "red"}[level]
            click.echo(f"{click.style(f'{level:<8}', fg=colour)}{part:<10}{text}")
    if not is_ok:
        raise SystemExit(1)
