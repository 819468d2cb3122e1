from pathlib import Path

import msgspec

from roadword.node.recording.file_format import HEADER, MAGIC, Block, read_blocks
from roadword.node.recording.start_decoder import decode_start_record
from roadword.node.replay.recording_player import replay_recording
from roadword.node.traffic.parameters import EstimatorParameters

SAMPLE = Path(__file__).parents[1] / "daemon" / "samples" / "recording-1.rec"
FORMAT_2_SAMPLE = SAMPLE.with_name("recording-2.rec")


def test_format_1_recording_replays():
    assert SAMPLE.read_bytes().startswith(HEADER.pack(MAGIC, 1))
    summary = replay_recording(SAMPLE)
    assert (summary["fixes"], summary["last_fix"]["time"]) == (80, "2027-01-02T11:58:51Z")


def test_format_2_recording_replays():
    assert FORMAT_2_SAMPLE.read_bytes().startswith(HEADER.pack(MAGIC, 2))
    summary = replay_recording(FORMAT_2_SAMPLE)
    assert summary["fixes"] == 160 and summary["reports"] > 0


def test_only_obsolete_parameters_of_a_recording_are_omitted():
    [start] = [
        msgspec.msgpack.decode(data) for kind, data in read_blocks(FORMAT_2_SAMPLE) if kind == Block.START
    ]
    traffic = start["recipe"]["settings"]["traffic"]
    assert "highway_prior" in traffic and "prior_slowdown" in traffic["estimator"]
    traffic["estimator"] |= {"tick_s": 17, "min_probability": 0.0}  # format 2 allowed both values
    estimator = decode_start_record(msgspec.msgpack.encode(start)).spec.settings.traffic.estimator
    assert (estimator.tick_s, estimator.min_probability) == (17, EstimatorParameters().min_probability)
