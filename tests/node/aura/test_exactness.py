"""Every search path returns the top k of `query_vector @ matrix`."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roadword.node.aura import NO_MATCH, Memory, merge_subtotals, merge_top_k
from roadword.node.aura.index import stripe_partitioning


@pytest.fixture(autouse=True, scope="module")
def lower_parallelism_limits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stripe_partitioning, "MIN_PARALLEL_WORK", 0)
        patch.setattr(stripe_partitioning, "MAX_THREAD_SUBTOTALS", 5000)
        yield


def search_reference(memory, queries, k, mask=None, weights=None, start=0, stop=1 << 62):
    """Return the top `k` by the paper's dense matrix product."""
    sums = memory.query_vector(queries, mask, weights=weights).astype(float) @ memory.matrix().astype(float)
    ids = np.array(memory.ids, int)
    rows = []
    for scores, first, end in zip(sums, *np.broadcast_arrays(start, stop, sums.sum(1))[:2], strict=True):
        in_range = np.flatnonzero((ids >= first) & (ids < end))
        best = in_range[np.argsort(-scores[in_range], kind="stable")[:k]]
        rows.append((scores[best], ids[best]))
    result = np.full((2, len(rows), max(len(row_ids) for _, row_ids in rows)), NO_MATCH)
    for index, row in enumerate(rows):
        result[:, index, : len(row[1])] = row
    return result


def assert_exact(memory, queries, k, **options):
    np.testing.assert_array_equal(
        memory.search(queries, k, **options), search_reference(memory, queries, k, **options)
    )


def make_records(rng, record_count, variable_count, missing_fraction=0.0, noise=0.3):
    """Return clustered (to exercise pruning), rounded (to cause ties) records. Variable 0 is binary."""
    centres = np.random.default_rng(variable_count).normal(size=(12, variable_count))
    records = (
        centres[rng.integers(12, size=record_count)] + noise * rng.normal(size=(record_count, variable_count))
    ).round(1)
    records[:, 0] = records[:, 0] > 0
    records[rng.random(records.shape) < missing_fraction] = np.nan
    return records


@st.composite
def generate_cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1 << 32)))
    variable_count = int(rng.choice([1, 2, 7, 8, 9, 33, 70]))
    shape = variable_count, rng.choice([0, 0, 0.05, 0.6]), rng.choice([0, 0.05, 0.3, 3])
    records, queries = (
        make_records(rng, rng.choice([1, 5, 128, 129, 700, 2500]), *shape),
        make_records(rng, 5, *shape),
    )
    queries[0] *= 10  # outside the trained range
    queries[1] = records[-1]
    settings = {
        "bins": int(rng.choice([2, 7, 15, 15, 15, 16, 32, 64, 255])),
        "binning": str(rng.choice(["width", "frequency"])),
        "categorical": [0] if rng.random() < 0.5 else [],
    }
    options = {"k": int(rng.choice([1, 3, 10, 10, 150, 3000]))}
    if rng.random() < 0.5:
        options["mask"] = rng.random(variable_count) < rng.random()
    if rng.random() < 0.5:
        options["weights"] = rng.integers(0, rng.choice([3, 256]), variable_count)
    if rng.random() < 0.5:
        options["stop"] = rng.integers(-1, len(records) + 5, 5 if rng.random() < 0.5 else None)
    if rng.random() < 0.3:
        options["start"] = rng.integers(0, len(records), 5 if rng.random() < 0.5 else None)
    return records, queries, settings, options


@settings(max_examples=150)
@given(generate_cases())
def test_single_stripe_is_exact(case):
    records, queries, settings, options = case
    assert_exact(Memory(**settings).fit(records), queries, **options)


@given(generate_cases(), st.integers(1, 4), st.integers(1, 3), st.integers(1, 3))
def test_threaded_stripes_are_exact(case, stripes, row_stripes, threads):
    records, queries, settings, options = case
    memory = Memory(stripes=stripes, row_stripes=row_stripes, threads=threads, **settings).fit(records)
    assert_exact(memory, queries, **options)
    np.testing.assert_array_equal(memory.matrix(), Memory(**settings).fit(records).matrix())


@given(generate_cases(), st.integers(1, 3), st.integers(1, 2), st.sampled_from([None, 3, 300]), st.randoms())
def test_exact_after_append_evict_and_load(tmp_path_factory, case, stripes, row_stripes, max_records, random):
    records, queries, settings, options = case
    path, end = tmp_path_factory.getbasetemp() / "exact.cmm", max(1, len(records) // 2)
    memory = Memory(stripes=stripes, row_stripes=row_stripes, max_records=max_records, **settings).fit(
        records[:end]
    )
    for _ in range(6):
        batch = records[end : end + random.choice([0, 1, 30, 100, 400])]
        end += len(batch)
        memory.append(batch)
        if random.random() < 0.3:
            memory.save(path)
            memory = Memory.load(path)
    assert memory.ids == range(end)[-(max_records or end) :]
    assert_exact(memory, queries, **options)
    rebuilt = Memory(binning=memory.binning).fit(records[memory.ids.start : end])
    np.testing.assert_array_equal(memory.matrix(), rebuilt.matrix())


@given(generate_cases(), st.integers(1, 3))
def test_merged_pickled_stripes_are_exact(case, row_stripes):
    records, queries, settings, options = case
    memory = Memory(stripes=3, row_stripes=row_stripes, **settings).fit(records, first_id=2)
    columns = pickle.loads(pickle.dumps(memory.parts))
    k, query_options = options["k"], {key: options[key] for key in options.keys() & {"mask", "weights"}}
    ranges = {key: options[key] for key in options.keys() & {"start", "stop"}}
    expected = search_reference(memory, queries, **options)
    column_results = [
        merge_subtotals([stripe.subtotals(queries, **query_options) for stripe in rows], k, **ranges)
        for rows in columns
    ]
    np.testing.assert_array_equal(merge_top_k(column_results, k), expected)
    np.testing.assert_array_equal(
        merge_subtotals([memory.subtotals(queries, **query_options)], k, **ranges), expected
    )
    if row_stripes == 1:
        np.testing.assert_array_equal(
            merge_top_k([stripe.search(queries, **options) for (stripe,) in columns], k), expected
        )


@pytest.mark.parametrize("bins", [15, 40])
def test_chunked_build_of_many_tile_groups_is_exact(bins, monkeypatch):
    monkeypatch.setattr(stripe_partitioning, "MAX_CHUNK_RECORDS", 15_000)
    rng = np.random.default_rng(bins)
    records, queries = make_records(rng, 40_000, 10, 0.01), make_records(rng, 40, 10, 0.1)
    memory = (
        Memory(bins, threads=2).fit(records[:30_000]).append(records[30_000:39_900]).append(records[39_900:])
    )
    np.testing.assert_array_equal(
        memory.matrix().reshape(10, bins, -1).argmax(1).T, memory.encode(records) % bins
    )
    assert_exact(memory, queries, 10)
    assert_exact(memory, queries, 25, weights=np.arange(10), stop=rng.integers(0, 40_000, 40))
    assert_exact(memory, queries, 10, mask=np.arange(10) < 2, start=20_000)


@pytest.mark.parametrize(("bins", "variable_count", "weight"), [(15, 5000, 1), (64, 896, 1), (255, 600, 255)])
def test_wide_records_do_not_overflow(bins, variable_count, weight):
    rng = np.random.default_rng(0)
    records = (rng.random((140, variable_count)) < np.linspace(0, 1, 140)[:, None]).astype(float)
    memory = Memory(bins, weights=np.full(variable_count, weight)).fit(records)
    for k in 3, 140:
        assert_exact(memory, records[[0, 70, 139]], k)
    assert memory.search(records[0], 140).scores[[0, -1]].tolist() == [
        variable_count * weight * (bins - 1) ** 2,
        0,
    ]
