import random

import pytest

from roadword.node.gossip.database import ReportDatabase
from roadword.node.gossip.ranking.features import GENERIC_FEATURES, RankingContext
from roadword.node.gossip.reports import Report

CONTEXT = RankingContext(0, 0, 0, GENERIC_FEATURES)


class TransmissionCountRanker:
    def score(self, candidates):
        return candidates["airings"]


@pytest.mark.parametrize("newest_only", [False, True])
@pytest.mark.parametrize("capacity", [1, 7, 100])
def test_database_matches_a_dictionary_model(capacity, newest_only):
    rng = random.Random(capacity)
    database, counts = ReportDatabase(capacity, TransmissionCountRanker()), {}
    for time_s in range(3000):
        report = Report(rng.getrandbits(64), rng.randrange(1, 300), time_s, 10)
        counts = {
            stored: count
            for stored, count in counts.items()
            if stored.segment_id != report.segment_id or not newest_only
        } | {report: rng.randrange(5)}
        key = report.segment_id if newest_only else None
        is_full = database.add_report(report, 0, key, 1.0, time_s, counts[report])
        assert is_full == (len(counts) > 2 * capacity)
        received = rng.choice(list(counts))
        counts[received] += database.record_transmission(received.id, time_s)
        if is_full or rng.random() < 0.005:
            best = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0].id))[:capacity]
            assert sorted(database.get_retained_reports(CONTEXT)) == sorted(dict(best))
            assert database.rank_and_evict(CONTEXT, 50, 2) == [pair for pair in best if pair[1] >= 2][:50]
            counts = dict(best)
            assert sorted(database.reports) == sorted(counts)


def test_ranker_receives_a_copy_of_the_rows():
    ranked_rows = []

    class MutatingRanker:
        def score(self, candidates):
            ranked_rows.append(candidates.rows)
            candidates.rows["travel_ds"] += 1
            return candidates["age_s"]

    database, report = ReportDatabase(5, MutatingRanker()), Report(1, 1, 0, 500)
    database.add_report(report, 0, None, 0, 0, 0)
    for _ in range(2):
        database.rank_and_evict(CONTEXT)
        database.record_transmission(report.id, 0)
    assert [rows[["travel_ds", "transmission_count"]].item() for rows in ranked_rows] == [(501, 0), (501, 1)]
