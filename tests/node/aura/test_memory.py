import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from roadword.node.aura import NO_MATCH, Binning, Memory, merge_subtotals, merge_top_k
from roadword.node.common.errors import RoadwordError

NAN = np.nan
RECORDS = [[0, 10], [1.5, 20], [3, NAN], [0.2, 40]]  # three bins: [0, 0], [1, 0], [2, missing], [0, 2]


def test_matrix_query_vector_and_scores_of_small_example():
    memory = Memory(bins=3).fit(RECORDS)
    assert memory.encode(RECORDS).tolist() == [[0, 0], [1, 0], [2, 3], [0, 2]]
    assert memory.matrix().T.tolist() == [
        [1, 0, 0, 1, 0, 0],
        [0, 1, 0, 1, 0, 0],
        [0, 0, 1, 0, 0, 0],
        [1, 0, 0, 0, 0, 1],
    ]
    assert memory.query_vector([0, 25]).tolist() == [4, 3, 0, 3, 4, 3]
    assert memory.query_vector([0, 25], weights=[2, 0]).tolist() == [8, 6, 0, 0, 0, 0]
    scores, ids = memory.search([0, 25], k=10)
    assert (scores.tolist(), ids.tolist()) == ([7, 7, 6, 0], [0, 3, 1, 2])


def test_missing_query_value_masks_its_variable():
    memory = Memory(bins=3).fit(RECORDS)
    np.testing.assert_array_equal(memory.search([3, NAN]), memory.search([3, 10], mask=[True, False]))
    np.testing.assert_array_equal(memory.search([NAN, NAN], 2), [[0, 0], [0, 1]])


def test_short_rows_are_padded_and_empty_results_have_correct_shape():
    memory = Memory(bins=3, keep_raw=True).fit(RECORDS)
    for rerank in 0, 4:
        ids = memory.search([[0, 10], [0, 10]], 3, stop=[1, 2], rerank=rerank).ids
        assert ids.tolist() == [[0, NO_MATCH], [0, 1]]
        assert memory.search([0, 10], stop=0, rerank=rerank).ids.shape == (0,)
        assert memory.search(np.empty((0, 2)), 3, rerank=rerank).ids.shape == (0, 3)


def test_eviction_preserves_ids():
    memory = Memory(max_records=300, keep_raw=True).fit(np.arange(400.0)[:, None] % 50)
    size = memory.nbytes
    for start in range(400, 3000, 20):
        memory.append(np.arange(start, start + 20.0)[:, None] % 50)
    assert memory.ids == range(2700, 3000)
    assert memory.nbytes < 1.5 * size
    assert memory.search([7], 2, rerank=50).ids.tolist() == [2707, 2757]
    assert memory.drop_before(2950).search([7], 1, rerank=50).ids.tolist() == [2957]
    assert memory.append(np.arange(1000.0)[:, None] % 50).search([7], 1, rerank=50).ids.tolist() == [3707]
    assert memory.drop_before(9999).search([7]).ids.size == 0
    assert memory.append([3]).search([7], rerank=5).ids.tolist() == [4000]


@pytest.mark.parametrize("layout", [{}, {"stripes": 2, "row_stripes": 2}])
def test_reranking_applies_parabolic_kernel_to_raw_values(layout):
    rng = np.random.default_rng(0)
    records = rng.normal([0, 1e9, 5, 0], [1, 10, 100, 1], (500, 4))
    records[:, 3] = rng.integers(3, size=500) * 7
    records[rng.random(records.shape) < 0.1] = NAN
    weights, queries = np.array([1, 3, 2, 1]), records[:20] + np.array([0.1, 1, 10, 0])
    memory = Memory(keep_raw=True, weights=weights, categorical=[3], **layout).fit(records)
    gaps = (records - queries[:, None]) / (np.nanmax(records, 0) - np.nanmin(records, 0)) * 15
    gaps[..., 3] = 14 * (gaps[..., 3] != 0)
    expected = ((14**2 - np.nan_to_num(gaps, nan=14) ** 2) * weights * ~np.isnan(queries[:, None])).sum(
        axis=2
    )
    scores, ids = memory.search(queries, 5, rerank=500)
    np.testing.assert_allclose(scores, -np.sort(-expected)[:, :5], atol=1e-3)
    np.testing.assert_allclose(scores, np.take_along_axis(expected, ids, 1), atol=1e-3)


def test_merged_sites_with_equal_binning_match_single_memory():
    records = np.random.default_rng(0).normal(size=(600, 6))
    binning, queries = Binning.fit(records, 20), records[:3]
    central = Memory(binning=binning).append(records).search(queries, 8)
    period_sites = [
        Memory(binning=binning).fit(records[offset : offset + 200], first_id=offset)
        for offset in (400, 0, 200)
    ]
    np.testing.assert_array_equal(merge_top_k([site.search(queries, 8) for site in period_sites], 8), central)
    sensor_sites = [
        (Memory(binning=binning.select(columns)).fit(records[:, columns]), columns)
        for columns in ([0, 5], slice(1, 5))
    ]
    subtotals = [site.subtotals(queries[:, columns]) for site, columns in sensor_sites]
    np.testing.assert_array_equal(merge_subtotals(subtotals, 8), central)


def test_subtotals_are_summed_by_id():
    subtotals = [([5, 1, 2], [10, 20, 30]), ([4, 3], [20, 99]), ([], [])]
    np.testing.assert_array_equal(merge_subtotals(subtotals, 3), [[5, 5, 3], [10, 20, 99]])
    np.testing.assert_array_equal(merge_subtotals(subtotals, 3, start=11, stop=99), [[5, 2], [20, 30]])


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda memory: pickle.loads(pickle.dumps(memory))]
)
def test_copy_appends_independently(clone):
    memory = Memory(bins=3).fit(RECORDS)
    cloned = clone(memory).append([3, 40])
    assert memory.append([0, 25]).search([0, 25], 1).ids.tolist() == [4]
    assert cloned.search([3, 40], 1).ids.tolist() == [4]


def test_search_is_consistent_during_appends():
    records = np.random.default_rng(0).normal(size=(3000, 12))
    memory = Memory().fit(records[:2000])
    expected = memory.search(records[:50], stop=2000)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(lambda: [memory.append(record) for record in records[2000:]])
        while not future.done():
            np.testing.assert_array_equal(memory.search(records[:50], stop=2000), expected)
    assert len(future.result()[-1]) == 3000


def test_results_are_independent_of_array_type():
    records = np.random.default_rng(0).integers(100, size=(300, 4))
    read_only = records.astype(float)
    read_only.flags.writeable = False
    expected = Memory().fit(records).search(records[:9])
    for array in read_only, records.tolist(), np.asfortranarray(records, np.float32), records.astype(">u2"):
        np.testing.assert_array_equal(Memory().fit(array).search(array[:9]), expected)
    assert Memory(bins=3).fit(RECORDS).encode(np.ma.masked_less([1, -1], 0)).tolist() == [0, 3]


def test_storage_is_under_two_thirds_of_a_byte_per_value():
    records = np.random.default_rng(0).random((60_000, 32), np.float32)
    assert Memory().fit(records).nbytes / records.size <= 0.65


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda memory: memory.search([1, 2, 3]), r"shape \(2,\) or \(n, 2\), not \(3,\)"),
        (lambda memory: memory.search(np.zeros((1, 1, 2))), "queries must be of shape"),
        (lambda memory: memory.search(["a", "b"]), "must be numeric"),
        (lambda memory: memory.search([1, 2], k=0), "k must be an integer of at least 1"),
        (lambda memory: memory.search([1, 2], mask=[True]), "mask must be 2 booleans"),
        (lambda memory: memory.search([1, 2], mask=[0, 2]), "mask must be 2 booleans"),
        (lambda memory: memory.search([1, 2], weights=[0.5, 1]), "integers from 0 to 255"),
        (lambda memory: memory.search([1, 2], weights=[256, NAN]), "integers from 0 to 255"),
        (lambda memory: memory.search([1, 2], weights=np.int8([-1, 1])), "integers from 0 to 255"),
        (lambda memory: memory.search([1, 2], stop=[1, 2]), "stop must be a record id"),
        (lambda memory: memory.search([1, 2], rerank=20), "keep_raw=True"),
        (lambda memory: memory.append([[1, 2, 3]]), "records must be of shape"),
        (lambda memory: memory.fit([1, 2, 3]), "must be 2-D"),
        (lambda memory: memory.fit([[1, 2], [3]]), "of equal length"),
        (lambda memory: memory.fit(np.empty((0, 2))), "is empty"),
        (lambda memory: Memory().search([1, 2]), "call fit first"),
        (lambda memory: Memory(bins=256), "from 2 to 255"),
        (lambda memory: Memory(binning="equal").fit(RECORDS), "'width', 'frequency'"),
        (lambda memory: Memory(categorical=[2]).fit(RECORDS), "from 0 to 1"),
        (lambda memory: merge_top_k([], 1), "parts must not be empty"),
        (lambda memory: merge_top_k([([1], [1]), ([[1]], [[1]])], 1), "same queries"),
        (lambda memory: merge_subtotals([([1, 2], [4, 3])], 1), "ascending order"),
    ],
)
def test_invalid_argument_raises_and_leaves_memory_unchanged(invalid_call, message):
    memory = Memory(bins=3).fit(RECORDS)
    with pytest.raises(RoadwordError, match=message):
        invalid_call(memory)
    assert memory.search([0, 25]).ids.tolist() == [0, 3, 1, 2]
