from hypothesis import given
from hypothesis import strategies as st

from roadword.node.gossip.reports import Report
from roadword.node.gossip.strategies.digest import Digest

entry_lists = st.lists(
    st.builds(
        lambda tag, age_s, is_active: (Report(tag, tag, 60_000 - age_s, 1), is_active),
        st.integers(1, 4095),
        st.integers(0, 9000),
        st.booleans(),
    ),
    unique_by=lambda entry: entry[0].id,
)


def create_digest(entries):
    digest = Digest(1000)
    for report, is_active in entries:
        digest.add_report(report, report.segment_id, is_active, is_offered=is_active)
    return digest


@given(entry_lists, st.integers(0, 20))
def test_comparison_returns_exactly_the_active_reports_that_a_neighbour_lacks(entries, common_count):
    to_send, missing_tags = create_digest(entries).compare_digest(
        create_digest(entries[:common_count]).encode()
    )
    assert sorted(to_send) == sorted(report for report, is_active in entries[common_count:] if is_active)
    assert missing_tags == set()


@given(entry_lists, st.binary(min_size=1))
def test_arbitrary_digest_requests_only_listed_reports(entries, items):
    assert set(create_digest(entries).compare_digest(b"\x01" + items)[0]) <= {report for report, _ in entries}
