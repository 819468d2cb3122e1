"""Renders results as one self-contained HTML page."""

import json
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import msgspec
from jinja2 import Environment, FunctionLoader, StrictUndefined

from roadword.harness.mobility.sumo.settings import is_sumo_network
from roadword.harness.output.charts import lay_out_chart
from roadword.harness.output.comparison import IDEAL_POLICIES, Comparison
from roadword.harness.output.daily_results import lay_out_days_plot
from roadword.harness.output.key_paths import flatten_dict
from roadword.harness.output.key_result import build_headline, describe_coverage
from roadword.harness.output.metric_formats import SINGLE_SEED_WARNING, format_count
from roadword.harness.output.playback import encode_playback
from roadword.harness.output.table_plots import lay_out_table_plots
from roadword.harness.results import GENERATED_MAP, Experiment
from roadword.harness.scenario import Scenario

SCRIPTS = (
    "delta_encoding.js",
    "recording.js",
    "view.js",
    "roads.js",
    "traffic.js",
    "map_panel.js",
    "player.js",
)


def render_page(experiment: Experiment, summary: dict[str, Any]) -> str:
    """Return the HTML page of `experiment`, whose results.json document is `summary`."""
    comparison = Comparison(experiment)
    return render_template(
        "page.html",
        summary=summary,
        headline=build_headline(comparison),
        pair=comparison.select_headline_pair(),
        one_seed=SINGLE_SEED_WARNING,
        charts=[lay_out_chart(comparison, metric) for metric in comparison.metrics],
        days_plot=lay_out_days_plot(summary["days"]) if "days" in summary else None,
        table_plots=lay_out_table_plots(experiment),
        coverage=describe_coverage(comparison),
        settings=format_settings(summary["scenario"]),
        credit=get_map_credit([experiment.map_name]),
        playback=encode_playback(experiment),
        script="\n".join(map(_read_asset, SCRIPTS)),
    )


def render_template(name: str, **values: Any) -> str:
    """Render the template `name` from the assets directory with `values`."""
    environment = Environment(
        loader=FunctionLoader(_read_asset),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["counted"] = format_count
    values |= {"defaults": format_settings(msgspec.to_builtins(Scenario())), "ideals": IDEAL_POLICIES}
    return environment.get_template(name).render(style=_read_asset("page.css"), **values)


def get_map_credit(map_names: Iterable[str]) -> str | None:
    """Return the attribution for `map_names`: "osm", "sumo" (source unknown), or None if generated."""
    imported = [name for name in map_names if not name.endswith(GENERATED_MAP)]
    return None if not imported else "sumo" if all(map(is_sumo_network, imported)) else "osm"


def format_settings(scenario: dict[str, Any]) -> dict[str, str]:
    """Return the non-empty settings of `scenario` as text, by dotted key."""
    settings = flatten_dict(scenario)
    return {key: _format_setting(value) for key, value in settings.items() if value not in (None, [], ())}


def _format_setting(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return f"{value:.0f}"
    if isinstance(value, list | tuple) and all(isinstance(item, str | int | float) for item in value):
        return ", ".join(map(_format_setting, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _read_asset(name: str) -> str:
    return (files("roadword.harness.output") / "assets" / name).read_text(encoding="utf-8")
