import tomllib

from roadword.harness.output.key_paths import flatten_dict, flatten_to_paths

SETTINGS = {"node": {"range_m": 250, "applications": {"mine.py:MyApp": {"radius_m": 100}, "parking": {}}}}


def test_paths_preserve_dots_and_empty_tables():
    assert flatten_to_paths(SETTINGS) == {
        ("node", "range_m"): 250,
        ("node", "applications", "mine.py:MyApp", "radius_m"): 100,
        ("node", "applications", "parking"): {},
    }


def test_dotted_keys_parse_as_toml():
    text = "\n".join(f"{key} = {value}" for key, value in flatten_dict(SETTINGS).items())
    assert tomllib.loads(text)["node"]["applications"] == {"mine.py:MyApp": {"radius_m": 100}}
