import numpy as np
import pytest
from support.osm import format_osm, format_restriction, format_town

from roadword.node.roads.sources import open_map
from roadword.node.roads.vehicle_router import create_router

pytest.importorskip("valhalla")
from roadword.harness.scoring.legal_routes.__main__ import compare_trip
from roadword.harness.scoring.legal_routes.comparison import Comparison
from roadword.harness.scoring.legal_routes.edge_index import EdgeIndex
from roadword.harness.scoring.legal_routes.reference import ReferenceRouter

VIA_WAY = format_restriction({"restriction": "no_straight_on"}, via_ways=[2], targets=[3])


@pytest.mark.parametrize("rules", [("hgv=no",), ("maxheight=3",), ("", "barrier=bollard"), ("", "", VIA_WAY)])
def test_check_passes_a_legal_route_and_detects_an_illegal_one(tmp_path, rules):
    (source := tmp_path / "rules.osm").write_text(format_osm(format_town(*rules)))
    (plain := tmp_path / "plain.osm").write_text(format_osm(format_town()))
    reference, outcomes = ReferenceRouter(source, tmp_path), []
    for file in source, plain:
        index = EdgeIndex(open_map(file), file)
        trip = [np.flatnonzero((index.way_ids == way) & (index.lengths_m > 0)).item(0) for way in (1, 3)]
        outcomes.append(
            compare_trip(Comparison(index, create_router(index.roads, "truck"), reference), *trip)[0]
        )
    assert outcomes == ["both", "forbidden by Valhalla"]
