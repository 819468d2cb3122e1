from hypothesis import given, settings
from hypothesis import strategies as st

from roadword.node.roads.access import PROFILES, compute_access, select_clauses
from roadword.node.roads.build.importers.way_tags import parse_way
from roadword.node.roads.schedules import Locale, Schedules

KEYS = "access", "hgv", "bus", "maxweight", "maxheight:hgv", "oneway"
VALUES = "no", "yes", "none", "destination", "7.5", "-1", ""
TERMS = (
    *("Mo-Fr", "PH", "SH", "Feb 30", "9999", "week 53", "easter", "Su[5]", "22:00-06:00", "48:00-48:00"),
    *("sunset-sunrise", "off", "unknown", "weight>7.5", "length<=0", "delivery", "wet"),
    *("AND", "@", "(", ")", ";", ",", '"'),
)
CONDITIONALS = st.builds(
    "{} @ {}".format, st.sampled_from(VALUES), st.lists(st.sampled_from(TERMS), max_size=4).map(" ".join)
)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.dictionaries(st.sampled_from(KEYS), CONDITIONALS, max_size=3), st.integers(0, 2**32))
def test_access_at_any_time_is_within_the_bounds_for_all_times(conditionals, utc_s):
    tags = {f"{key}:conditional": value for key, value in conditionals.items()}
    rule = parse_way({"highway": "primary"} | tags).main.rules[0]
    schedules = Schedules({clause.hours for clause in rule} - {""}, Locale("Europe/Oslo", "NO", 70, 20))
    for vehicle in PROFILES.values():
        clauses = select_clauses(rule, vehicle)
        best, worst = compute_access(clauses, lambda _: None)
        assert best <= compute_access(clauses, lambda hours: schedules.is_in_effect(hours, utc_s))[1] <= worst
