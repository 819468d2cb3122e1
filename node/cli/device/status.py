"""`roadword status` and `roadword reload`."""

import json
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from roadword.node.cli.options import config_argument, json_option

EXIT_NOT_RUNNING = 3  # as for `systemctl status`


@click.command()
@config_argument
@json_option
def status(file: Path, as_json: bool) -> None:
    """Show how the running node is operating, and its warnings.

    The exit code is 3 when it is not running.

    \b
    Examples:
      roadword status
      roadword status /etc/roadword --json
    """
    from roadword.node.daemon.config import find_paths
    from roadword.node.daemon.control_socket import DaemonNotRunningError, send_command

    try:
        _print_status(send_command(find_paths(file).control_socket, "status"), as_json)
    except DaemonNotRunningError:
        click.echo(json.dumps({"running": False}) if as_json else f"The node of {file} is not running.")
        raise SystemExit(EXIT_NOT_RUNNING) from None


@click.command()
@config_argument
@json_option
def reload(file: Path, as_json: bool) -> None:
    """Load new keys, enrollment, map, model or settings into the running node.

    It keeps running, and keeps the reports that are on the new map. On any error nothing changes.

    \b
    Examples:
      roadword reload
      systemctl reload roadword
    """
    from roadword.node.daemon.config import find_paths
    from roadword.node.daemon.control_socket import send_command
    from roadword.node.daemon.fleet.credentials import read_credentials
    from roadword.node.security.enrollment import format_enrollment
    from roadword.node.security.keys import format_keys

    paths = find_paths(file)
    # Under systemd the node cannot read the secrets, and its copies are not updated.
    keys, enrollment = read_credentials(paths.get_secret_path)
    fields = {"keys": keys and format_keys(keys), "enrollment": enrollment and format_enrollment(enrollment)}
    _print_status(send_command(paths.control_socket, "reload", 600, **fields), as_json)


def _print_status(status: dict[str, Any], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(status, indent=2))
        return
    radio, position, clock, mqtt, counts = (
        status[key] for key in ("radio", "position", "clock", "mqtt", "counts")
    )
    position_state = (
        "no fix" if not position["has_fix"] else "on the map" if position["on_map"] else "off the map"
    )
    idle_s = radio.get("last_heard_s")  # a node of the previous release omits it
    error_counts = {name: count for name, count in counts.items() if name.startswith(("frame_", "report_"))}
    rows = {
        "running": f"{timedelta(seconds=status['uptime_s'])}, {status['role']}, {status['release']}",
        "map": f"{status['map']['digest'][:12]}, {status['map']['segments']:,} segments",
        "policy": status["policy"]["name"],
        "apps": ", ".join(status.get("applications", ())),
        "keys": ", ".join(f"{key['fingerprint']} (opened {key['opened']:,})" for key in status["keys"]),
        "fleet": _format_fleet(status["fleet"]) if status.get("fleet") else "",
        "clock": f"{clock['time']}, from {clock['source']}" if clock["source"] else "not trusted yet",
        "position": f"{position['source']}, {position_state}",
        "radio": f"{radio['interface']} {'up' if radio['up'] else 'down'}; "
        f"neighbours {radio['neighbours']:,}, "
        f"frames sent {counts.get('frames_sent', 0):,}, received {counts.get('frames_heard', 0):,}"
        + ("" if idle_s is None else f", the last {timedelta(seconds=idle_s)} ago"),
        "reports": f"{status['reports']:,} stored, {counts.get('reports_made', 0):,} created",
        "counted": ", ".join(
            f"{name} {count:,}" for name, count in sorted(error_counts.items()) if name != "frame_echo"
        ),
        "mqtt": mqtt
        and f"{'connected' if mqtt['connected'] else 'not connected'}, {mqtt['outbox']:,} waiting",
        "recording": status["recording"],
    }
    if site := status.get("site"):
        rows |= _format_site_rows(site)
    for name, text in rows.items():
        if text:
            click.echo(f"{name:<10}{text}")
    for component, warning in status["warnings"].items():
        click.secho(f"{'warning':<10}{component}: {warning}", fg="yellow")


def _format_fleet(fleet: dict[str, Any]) -> str:
    text, update = f"{fleet['name']}, manifest {fleet['manifest_version']}", fleet["update"]
    if fleet["revoked"]:
        return f"{text}, revoked"
    if update["missing_bytes"]:
        return f"{text}, {update['missing_bytes']:,} bytes of an update to fetch"
    if update["state"] != "current":
        return f"{text}, update {update['state']}"
    return f"{text}; from the office: {', '.join(update['files'])}" if update["files"] else text


def _format_site_rows(site: dict[str, Any]) -> dict[str, str]:
    unmatched, retune = site["unmatched"], site["retune"]
    preview = ", ".join(map(repr, unmatched[:5])) + (", ..." if len(unmatched) > 5 else "")
    stored_count = site["counts"].get("readings_stored", 0)
    return {
        "history": f"{site['variables']:,} variables, {site['steps']:,} steps; "
        f"{stored_count:,} readings stored, {site['waiting']:,} waiting",
        "evicted": f"{site['evicted_steps']:,} steps in all; last {site['last_eviction']}"
        if site.get("last_eviction")
        else "",
        "sensors": f"{site['tied']:,} tied"
        + (f", {len(unmatched):,} unmatched: {preview} (`roadword check` says why)" if unmatched else ""),
        "advice": (site["advice"] or "none yet")
        + (f", as of {site['as_of']}; problems {site['problems']:,}" if site["as_of"] else ""),
        "retuned": retune and (retune["last"] or "not yet") + ("; running now" if retune["pid"] else ""),
    }
