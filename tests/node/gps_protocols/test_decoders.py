import json
from datetime import datetime
from functools import reduce
from operator import xor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadword.node.gps_protocols.gpsd import GpsdDecoder
from roadword.node.gps_protocols.nmea import NmeaDecoder
from roadword.node.gps_protocols.sample import ROLLOVER_MS, GpsSample
from roadword.node.roads.position import GpsFix

POSITION = "4130.00,N,08715.00,W"


def encode_nmea(*bodies):
    return b"".join(b"$%s*%02X\r\n" % (body.encode(), reduce(xor, body.encode(), 0)) for body in bodies)


def format_rmc(time="120000", date="010326", position=POSITION, status="A", talker="GP"):
    return f"{talker}RMC,{time},{status},{position},10.0,,{date},,,A"


def format_gga(time):
    return f"GPGGA,{time},{POSITION},1,08,1.0,10,M,0,M,,"


def encode_tpv(**fields):
    return json.dumps({"class": "TPV", "mode": 3, "lat": 41.5, "lon": -87.25} | fields).encode() + b"\n"


def parse_utc_ms(text):
    return round(datetime.fromisoformat(text + "Z").timestamp() * 1000)


def decode_fixes(decoder, content):
    return [sample for sample in decoder.feed(content) + decoder.flush() if sample.fix]


@pytest.mark.parametrize("talker", ["GP", "GN", "GB"])
def test_epoch_emits_one_sample_when_complete(talker):
    decoder = NmeaDecoder(live=True)
    assert decoder.feed(encode_nmea(format_gga("120000"))) == []
    [(utc_ms, fix)] = decoder.feed(encode_nmea(format_rmc(talker=talker)))
    assert utc_ms == parse_utc_ms("2026-03-01T12:00:00")
    assert fix == GpsFix(41.5, -87.25, pytest.approx(5.144, abs=0.001), None)
    assert decoder.feed(encode_nmea(f"GPGLL,{POSITION},120000,A")) == []


def test_receiver_without_rmc_emits_immediately():
    decoder = NmeaDecoder(live=True)
    decoder.feed(encode_nmea(format_gga("120000"), "GPZDA,120000,01,03,2026,,", format_gga("120001")))
    assert [sample.utc_ms for sample in decoder.feed(encode_nmea(format_gga("120002")))] == [
        parse_utc_ms("2026-03-01T12:00:02")
    ]


def test_decodes_valid_sentences_and_counts_others():
    decoder = NmeaDecoder(live=False)
    corrupt = encode_nmea(format_rmc("120001")).replace(b"4130", b"4131")
    noise = b"\xb5b\x01$\0" * 1000
    content = (
        b"# "
        + encode_nmea(format_rmc("110000"))
        + corrupt
        + noise
        + encode_nmea(format_rmc("120002"))
        + b"hello\n"
    )
    assert [sample.utc_ms for sample in decode_fixes(decoder, content)] == [
        parse_utc_ms("2026-03-01T12:00:02")
    ]
    assert decoder.counts == {"ignored": 1, "bad_checksum": 1, "unreadable": 1, "fixes": 1}


@pytest.mark.parametrize(
    "body",
    [
        format_rmc(status="V"),
        format_rmc(position="0000.00,N,00000.00,E"),
        format_rmc(position=",,,"),
        "GPRMC,,V",
    ],
)
def test_sample_without_fix_has_no_time(body):
    assert NmeaDecoder(live=True).feed(encode_nmea(body)) == [GpsSample(None, None)]


@pytest.mark.parametrize("position", ["4130.00,N,08715.00,", "4190.00,N,08715.00,W"])
def test_rejects_missing_hemisphere_and_minutes_over_59(position):
    decoder = NmeaDecoder(live=True)
    assert decoder.feed(encode_nmea(format_rmc(position=position))) == []
    assert decoder.counts == {"unreadable": 1}


@pytest.mark.parametrize("position", ["0530,N,00715,W", "530.00,N,715.00,W"])
def test_accepts_angles_without_decimals_or_leading_zeros(position):
    [(_, fix)] = NmeaDecoder(live=True).feed(encode_nmea(format_rmc(position=position)))
    assert (fix.lat, fix.lon) == (5.5, -7.25)


def test_date_advances_at_midnight():
    samples = decode_fixes(
        NmeaDecoder(live=False), encode_nmea(format_rmc("235959", "311226"), format_gga("000000"))
    )
    assert samples[1].utc_ms == parse_utc_ms("2027-01-01T00:00:00")


@pytest.mark.parametrize(
    ("decoder", "content"),
    [
        (NmeaDecoder, encode_nmea(format_rmc(date="160706"))),
        (GpsdDecoder, encode_tpv(time="2006-07-16T12:00:00Z")),
    ],
)
def test_week_rollover_is_corrected_only_when_live(decoder, content):
    assert decode_fixes(decoder(live=True), content)[0].utc_ms == parse_utc_ms("2026-03-01T12:00:00")
    assert decode_fixes(decoder(live=False), content)[0].utc_ms == parse_utc_ms("2006-07-16T12:00:00")


def test_gpsd_emits_one_fix_per_epoch_from_tpv_only():
    time = "2026-03-01T12:00:00Z"
    ignored = (
        encode_tpv(mode=1)
        + encode_tpv(lat=None)
        + encode_tpv(lat=0, lon=0)
        + encode_tpv(**{"class": "GST"})
        + b'{"class":"TPV",\n'
    )
    content = ignored + encode_tpv(time=time, speed=3, track=90) + encode_tpv(time=time) + encode_tpv(lat=42)
    assert decode_fixes(GpsdDecoder(live=True), content) == [
        GpsSample(parse_utc_ms(time[:-1]), GpsFix(41.5, -87.25, 3, 90)),
        GpsSample(None, GpsFix(42, -87.25)),
    ]


FIELDS = st.sampled_from(["", "A", "N", "W", "1", "nan", "inf", "-1", "120000", "4130.0", "010326", "9" * 30])
SENTENCES = st.builds(
    lambda kind, fields: encode_nmea(",".join([kind, *fields])),
    st.sampled_from(["GPRMC", "GPGGA", "GNGNS", "GPGLL", "GPZDA"]),
    st.lists(FIELDS, max_size=13),
)
TPVS = st.dictionaries(st.sampled_from(["time", "lat", "mode", "speed"]), FIELDS | st.floats()).map(
    lambda fields: encode_tpv(**fields)
)


@pytest.mark.parametrize("decoder", [NmeaDecoder, GpsdDecoder])
@given(st.lists(SENTENCES | TPVS | st.binary() | st.just(encode_nmea(format_rmc()))), st.integers(1, 40))
def test_samples_are_valid_and_independent_of_chunking(decoder, messages, chunk_size):
    content, chunked = b"".join(messages), decoder(live=True)
    samples = [
        sample
        for offset in range(0, len(content), chunk_size)
        for sample in chunked.feed(content[offset : offset + chunk_size])
    ]
    assert samples == decoder(live=True).feed(content)
    assert all(abs(fix.lat) < 90 and abs(fix.lon) <= 180 for _, fix in samples if fix)


def test_real_logs_agree_with_gpsd(data):
    logs = sorted(data.glob("nmea/*.log"))
    assert len(logs) == 12
    for log in logs:
        actual = dict(decode_fixes(NmeaDecoder(live=False), log.read_bytes()))
        expected = dict(decode_fixes(GpsdDecoder(live=False), log.with_suffix(".log.chk").read_bytes()))
        expected.pop(None, None)
        # gpsd omits the time of the first fix, and the last epoch of a log.
        assert 0 <= len(actual) - len(expected) <= 3, log.name
        for utc_ms, fix in expected.items():
            shift_ms = ROLLOVER_MS if log.name == "neo-m8n.log" else 0  # gpsd shifts 2015 to 2034
            assert actual[utc_ms - shift_ms][:2] == pytest.approx(fix[:2], abs=1e-7), log.name
