import pytest
from support.avenue import START_S, create_avenue_map

from roadword.node.roads.sketch import find_segment_between, sketch_map
from roadword.node.traffic.typical.table import (
    DAY_S,
    MAX_WEIGHT,
    SLOTS_PER_DAY,
    TypicalTable,
    decode_cell,
    encode_cell,
)


def create_table(utc_s, roads=None, slots=None):
    table = TypicalTable(roads or create_avenue_map(), daily_decay=0.5)
    table.load_slots(slots or {})
    table.advance_clock(utc_s)
    return table


@pytest.mark.parametrize(
    ("ratio", "expected_ratio"), [(0.01, 0.6), (0.7, 0.7), (1, 1), (30, 30), (1e4, 35.9)]
)
def test_cell_quantizes_and_clamps_its_ratio_and_weight(ratio, expected_ratio):
    assert decode_cell(encode_cell(ratio, 1000)) == (pytest.approx(expected_ratio, rel=0.0021), MAX_WEIGHT)


def test_weekend_is_saturday_and_sunday_in_solar_time():
    table, saturday_s = create_table(START_S), START_S + 5 * DAY_S - 8 * 3600 - 1800
    times_s = [saturday_s - 1, saturday_s, saturday_s + 2 * DAY_S - 1, saturday_s + 2 * DAY_S]
    assert [table.get_slot(utc_s) >= SLOTS_PER_DAY for utc_s in times_s] == [False, True, True, False]


def test_weight_decays_once_per_midnight_and_not_when_the_clock_is_set_back():
    midnight_s = (START_S // DAY_S + 1) * DAY_S
    table = create_table(midnight_s - 1)
    slot = table.get_slot(midnight_s)
    table.set_cell(slot, 3, encode_cell(1, 32))
    weights = []
    for offset_s in 0, 1800, 2 * DAY_S, -7 * DAY_S, 700 * DAY_S:
        table.advance_clock(midnight_s + offset_s)
        weights.append(decode_cell(table.live[slot].item(3))[1])
        assert table.total_weights[3] == weights[-1]
    assert weights == [16, 16, 4, 32, 1]


def test_cells_are_restored_by_segment_id_on_another_map():
    table, roads = create_table(START_S), create_avenue_map()
    slot = table.get_slot(START_S)
    for block in range(40):
        table.set_cell(slot, find_segment_between(roads, block, block + 1), encode_cell(2, block + 1))
    other_map = sketch_map({7: (700, 0), 8: (800, 0), 999: (800, -100)}, one_way=[(7, 8, 999)])
    restored = create_table(START_S, other_map, table.dump_slots())
    assert restored.live[slot][find_segment_between(other_map, 7, 8)] == encode_cell(2, 8)
    assert restored.live_count == 1


@pytest.mark.parametrize("packed", [b"", b"\1" * 14, b"\2" * 15])
def test_slot_of_an_invalid_length_or_format_is_ignored(packed):
    assert create_table(START_S, slots={0: packed}).dump_slots() == {}


def test_iter_periods_makes_other_slots_live_and_then_restores_the_table():
    table, cell = create_table(START_S), encode_cell(2, 8)
    slot, later_s = table.get_slot(START_S), START_S + 2 * 3600
    table.set_cell(slot, 3, cell)
    table.advance_clock(later_s)
    live = table.live
    cells = [[row.item(3) for row in table.live.values()] for _ in table.iter_periods([START_S, later_s])]
    assert cells == [[0, cell, 0], [0, 0, 0]]
    assert table.live is live and not table.advance_clock(later_s)
    assert table.list_segment_ids() == {create_avenue_map().ids.item(3)}
