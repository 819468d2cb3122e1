import tomllib

import msgspec

from roadword.node.plugins.ranker_loader import SHIPPED_MODELS
from roadword.node.traffic.parameters import DEFAULT_PARAMETERS


def test_defaults_equal_the_fitted_values():
    fitted = tomllib.loads((SHIPPED_MODELS / "roadword.toml").read_text())["node"]["traffic"]
    defaults = msgspec.to_builtins(DEFAULT_PARAMETERS)
    assert fitted
    assert {table: {key: defaults[table][key] for key in keys} for table, keys in fitted.items()} == fitted
