"""Loads the applications under `[node.applications]`: by name, from a module or from a file."""

from importlib.metadata import EntryPoint
from pathlib import Path

from roadword.node.application import VehicleApplication
from roadword.node.common.errors import RoadwordError
from roadword.node.common.toml_file import convert_settings
from roadword.node.gossip.reports import TYPICAL, Kind
from roadword.node.plugins.plugin_import import guard_class, guard_function, load_object
from roadword.node.plugins.ranker_loader import list_ranker_names, load_ranker
from roadword.node.policy import ApplicationSpec
from roadword.node.settings import NodeSettings

APPLICATIONS = {"parking": "roadword.node.parking.application:ParkingApplication"}


def load_application_class(spec: str, base: Path | None = None) -> type[VehicleApplication]:
    """Load `spec`: a name, `module:Class` or `file.py:Class`, relative to the directory `base`."""
    if target := APPLICATIONS.get(spec.strip().lower()):
        built_in: type[VehicleApplication] = EntryPoint(spec, target, "").load()
        return built_in
    if ":" not in spec:
        raise RoadwordError(f"unknown application {spec!r}; use {', '.join(APPLICATIONS)} or file.py:Class")
    description = f"application {spec}"
    user_class, file = load_object(description, spec, base)
    loaded = guard_class(user_class, VehicleApplication, description, file)  # type: ignore[type-abstract]
    name, kinds = getattr(loaded, "name", None), getattr(loaded, "kinds", None)
    if not (isinstance(name, str) and name.isidentifier() and name.islower()):
        raise RoadwordError(f"{description}: name must be a lower-case identifier, not {name!r}")
    if not (isinstance(kinds, set | frozenset) and kinds and kinds <= set(range(256))):
        raise RoadwordError(f"{description}: kinds must be a set of integers from 0 to 255, not {kinds!r}")
    loaded.features = {
        key: guard_function(feature, f"{description} failed", file)
        for key, feature in loaded.features.items()
    }
    return loaded


def load_applications(
    settings: NodeSettings, base: Path | None, uses_shipped_rankers: bool
) -> list[ApplicationSpec]:
    """Load and validate `settings.applications`. A built-in one may have a shipped ranker of its name."""
    specs, owners = [], dict.fromkeys([*map(int, Kind), TYPICAL], "travel times")
    for spec, table in settings.applications.items():
        loaded = load_application_class(spec, base)
        if taken := loaded.kinds & owners.keys():
            raise RoadwordError(f"application {spec}: kind {min(taken)} belongs to {owners[min(taken)]}")
        if loaded.name in owners.values():
            raise RoadwordError(f"application {spec}: another application has the name {loaded.name!r}")
        owners |= dict.fromkeys(loaded.kinds, loaded.name)
        has_model = uses_shipped_rankers and ":" not in spec and loaded.name in list_ranker_names()
        parameters: object = convert_settings(table, loaded.parameters_type, f"node.applications.{spec}")
        specs.append(ApplicationSpec(loaded, parameters, load_ranker(loaded.name) if has_model else None))
    return specs
