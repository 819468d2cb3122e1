"""Loads a policy: a name, or PROTOCOL[:RANKER], where a protocol is a name, module:NAME or file.py:NAME."""

from functools import cache, partial
from pathlib import Path

import msgspec

from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.strategies.anti_entropy import AntiEntropyStrategy
from roadword.node.gossip.strategies.flooding import FloodingStrategy
from roadword.node.gossip.strategies.strategy import DisseminationStrategy
from roadword.node.plugins.application_loader import load_applications
from roadword.node.plugins.newest import NEWEST
from roadword.node.plugins.plugin_import import guard_class, load_object
from roadword.node.plugins.ranker_loader import load_ranker
from roadword.node.policy import ApplicationSpec, Policy, ProtocolSpec
from roadword.node.settings import NodeSettings
from roadword.node.traffic.estimation.digital_map import DigitalMap
from roadword.node.traffic.estimation.estimator import Estimator
from roadword.node.traffic.label_functions import LabelFunction, get_label_function

PROTOCOLS = {
    "paper": ProtocolSpec(FloodingStrategy, DigitalMap, "paper"),
    "roadword": ProtocolSpec(AntiEntropyStrategy),
    "newest": NEWEST,
}
POLICIES = {  # by name: PROTOCOL:RANKER, and a description
    "roadword": ("roadword:roadword", "Roadword's protocol and learned ranker"),
    "solo": ("roadword:roadword", "Roadword with its radio off"),
    "paper": ("paper:paper", "ranks by the paper's learned model"),
    "newest": ("newest:age", "uses and sends each segment's newest measurement"),
    "trafficinfo": ("paper:trafficinfo", "sends new and near reports"),
    "age": ("paper:age", "sends the newest reports"),
    "random": ("paper:random", "sends reports at random"),
    "none": ("paper:age", "no radio"),
}
POLICIES_WITHOUT_RADIO = ("none", "solo")


def split_policy(policy: str) -> tuple[str, str]:
    """Return the protocol and the ranker that `policy` names. An empty ranker is the protocol's default."""
    name = policy.strip().lower()
    first, *others = (part.strip() for part in (POLICIES[name][0] if name in POLICIES else policy).split(":"))
    if first.lower() in PROTOCOLS and any(others):
        return first.lower(), ":".join(others)
    if not (first and others and others[0].isidentifier()) or first.lower() in POLICIES:
        choices = f"{', '.join(POLICIES)}, paper:RANKER, roadword:RANKER or file.py:Strategy"
        raise RoadwordError(f"unknown policy {policy!r}; choose from {choices}")
    return f"{first}:{others[0]}", ":".join(others[1:])


def list_user_code(policy: str, settings: NodeSettings) -> list[str]:
    """Return each `module:name` or `file.py:name` that a node with `policy` and `settings` would run."""
    return [
        spec for spec in (*split_policy(policy), settings.goal or "", *settings.applications) if ":" in spec
    ]


def load_policy(policy: str, base: Path | None = None) -> Policy:
    """Load `policy`. Users' files and modules are relative to `base`, or to the working directory."""
    protocol_spec, ranker_spec = split_policy(policy)
    strategy, estimator, default_ranker = PROTOCOLS.get(protocol_spec) or _load_protocol(protocol_spec, base)
    ranker_spec = ranker_spec or default_ranker
    applications: dict[bytes, list[ApplicationSpec]] = {}  # a fleet's nodes share classes and rankers

    def get_applications(settings: NodeSettings) -> list[ApplicationSpec]:
        if (key := msgspec.msgpack.encode(settings.applications)) not in applications:
            applications[key] = load_applications(settings, base, ranker_spec.lower() == "roadword")
        return applications[key]

    return Policy(
        load_ranker(ranker_spec, base),
        strategy,
        estimator,
        radio=policy.strip().lower() not in POLICIES_WITHOUT_RADIO,
        load_label_function=cache(partial(load_label_function, base=base)),
        load_applications=get_applications,
    )


def load_label_function(spec: str, base: Path | None = None) -> LabelFunction:
    """Load `spec`: a name, `module:function` or `file.py:function`, relative to the directory `base`."""
    if ":" not in spec:
        return get_label_function(spec.strip())
    label_function: LabelFunction = load_object(f"goal {spec}", spec, base)[0]
    return label_function


def _load_protocol(spec: str, base: Path | None) -> ProtocolSpec:
    description = f"policy {spec}"
    loaded, file = load_object(description, spec, base)
    strategy, estimator, ranker = loaded if isinstance(loaded, ProtocolSpec) else ProtocolSpec(loaded)
    return ProtocolSpec(
        guard_class(strategy, DisseminationStrategy, description, file),
        guard_class(estimator, Estimator, description, file),  # type: ignore[type-abstract]
        ranker,
    )
