"""`roadword calendar`: the holidays and scheduled events that a site's forecasts use."""

import json
from datetime import date, timedelta
from pathlib import Path

import click

from roadword.node.cli.options import json_option
from roadword.node.cli.site import forecast_options as options


@click.command()
@options.site_argument
@click.option(
    "--holidays",
    metavar="SOURCE",
    help="A country or region like US or GB-ENG, a variable of the site, 'none', or 'auto' for the country"
    " of the site's time zone.",
)
@click.option(
    "--scheduled",
    "causes",
    metavar="CAUSE",
    multiple=True,
    help="A cause whose events are known in advance; repeat for more. '' clears the list.",
)
@json_option
def calendar(directory: Path, holidays: str | None, causes: tuple[str, ...], as_json: bool) -> None:
    """Show or set the holidays and scheduled events that forecasts use.

    \b
    Examples:
      roadword calendar town
      roadword calendar town --holidays US-MN --scheduled "ball game"
    """
    from roadword.node.advisor.forecast import calendar_settings
    from roadword.node.advisor.history import Site

    site = Site(directory)
    if holidays is not None or causes:
        calendar_settings.save_calendar(site, holidays, causes or None)
    settings = calendar_settings.load_calendar(site)
    source = calendar_settings.resolve_holiday_source(site, settings)
    entries = calendar_settings.read_calendar(site, settings)
    last_date = site.grid.format(site.grid.end_s)[:10]
    dated = [(str(date(1970, 1, 1) + timedelta(day)), name) for day, name in sorted(entries.holidays.items())]
    upcoming = next((" ".join(holiday) for holiday in dated if holiday[0] >= last_date), None)
    if as_json:
        scheduled = {"scheduled": settings.scheduled, "event_count": len(entries.events)}
        click.echo(json.dumps({"holidays": source or None, "next_holiday": upcoming, **scheduled}))
        return
    options.echo_table(
        [
            ("Holidays", source or "none"),
            ("Next holiday", upcoming or "none"),
            ("Scheduled causes", ", ".join(settings.scheduled) or "none"),
            ("Scheduled events", f"{len(entries.events):,}"),
        ]
    )
