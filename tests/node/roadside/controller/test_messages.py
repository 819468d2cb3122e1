"""The wire format, against MessagePack bytes that the message classes of 0.3.0 encoded."""

import json
from pathlib import Path

import msgspec
import pytest

from roadword.node.advisor.history import TimeGrid
from roadword.node.roadside.controller import messages as m

SAMPLES = json.loads((Path(__file__).parent / "samples" / "messages-0.3.0.json").read_text())
SPEC = m.BinningSpec(b"n", {0: ("dry",)}, b"r", b"c")
EXPECTED = {
    "Hello": m.Announcement("serving", b"t", b"c"),
    "Catalogue": m.Catalogue(TimeGrid(0, 300, 2), ["a"], ["A"], {0: ("dry",)}, b"r", b"s"),
    "Request": m.RequestEnvelope(b"t", "0123456789abcdef", 2.5, m.GetCatalogueRequest()),
    "Show": m.GetBinsRequest(spec_digest=b"d", bins=b"b", step=7),
    "Search": m.SearchRequest(
        spec_digest=b"d", spec=SPEC, bins=b"b", step=7, k=3, spans=[m.Span(1, 2, True)]
    ),
    "Recall": m.FindEpisodesRequest(1, ["A"], 2, 3),
    "Follow": m.GetEffectsRequest([1], [2], 3),
    "Described": m.GetCatalogueResponse(b"z"),
    "Shown": m.GetBinsResponse(b"b"),
    "Found": m.SearchResponse(1, [2], [3], [b"s"], 4),
    "Recalled": m.FindEpisodesResponse([m.Symptom("a", "A", 1.0, 2.0)], [(3, 0.5)]),
    "Followed": m.GetEffectsResponse(1, [m.Effect("a", "A", 15.0, 3, 2, 4.0, 5.0)]),
    "Refused": m.ErrorResponse("no", True),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_sample_decodes_and_reencodes_identically(name):
    data, expected = bytes.fromhex(SAMPLES[name]), EXPECTED[name]
    is_tagged = expected.__struct_config__.tag is not None
    assert (
        msgspec.msgpack.decode(data, type=m.Request | m.Response if is_tagged else type(expected)) == expected
    )
    assert msgspec.msgpack.encode(expected) == data
