"""Validates an experiment's policies before any run, and resolves the paths of their plugins."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from roadword.harness.experiments.execution import PolicySpec
from roadword.harness.fleets.reference_policies import REFERENCE_POLICIES
from roadword.harness.user_paths import parse_user_path
from roadword.node.common.errors import RoadwordError
from roadword.node.plugins.policy_registry import POLICIES, PROTOCOLS, load_policy, split_policy
from roadword.node.plugins.ranker_loader import get_ranker_sha256, list_ranker_names


def resolve_policies(names: Iterable[str], specs: Mapping[str, str]) -> list[PolicySpec]:
    """Return a spec for each distinct name in `names`. A name missing from `specs` is its own spec."""
    policies = (_resolve_policy(name, specs.get(name)) for name in names)
    return list({policy.name: policy for policy in policies}.values())


def resolve_policy_paths(policy: str, base_directory: Path) -> str:
    """Return `policy` with absolute paths for its files, and for its modules that are in `base_directory`."""
    if ":" not in policy:
        return policy
    protocol, ranker = split_policy(policy)
    if ranker and ranker.lower() not in list_ranker_names() and not ranker.rpartition(":")[0]:
        ranker = str(parse_user_path(ranker, base_directory))
    return ":".join(resolve_plugin_path(spec, base_directory) for spec in (protocol, ranker) if spec)


def resolve_plugin_path(spec: str, base_directory: Path) -> str:
    """Return `spec`, `file.py:Name` or `module:Name`, with its path resolved in `base_directory`."""
    source, _, name = spec.rpartition(":")
    if not (source and name.isidentifier()):
        return spec
    path = parse_user_path(source if source.endswith(".py") else f"{source}.py", base_directory)
    return f"{path}:{name}" if source.endswith(".py") or path.is_file() else spec


def _resolve_policy(policy: str, spec: str | None) -> PolicySpec:
    name = policy.strip().lower()
    if name in REFERENCE_POLICIES:
        return PolicySpec(name, name, REFERENCE_POLICIES[name].description, None)
    spec = name if name in POLICIES else spec or resolve_policy_paths(policy, Path())
    if spec not in POLICIES and ":" not in spec:
        raise RoadwordError(
            f"unknown policy {spec!r}; choose from {', '.join([*POLICIES, *REFERENCE_POLICIES])}, "
            "or use PROTOCOL:RANKER or file.py:Strategy, as in roadword:mine.onnx or paper:mine.py:Mine"
        )
    loaded = load_policy(spec)
    sha256 = get_ranker_sha256(loaded.ranker) if loaded.radio else None
    if name in POLICIES:
        return PolicySpec(name, name, POLICIES[name][1], sha256)
    protocol, ranker = split_policy(policy if ":" in policy else spec)
    description = f"the {protocol} protocol, ranked by {ranker if ':' in policy else policy}"
    if protocol not in PROTOCOLS:
        description = f"the protocol {protocol.rpartition(':')[2]}"
    return PolicySpec(policy.strip(), spec, description, sha256)
