import pytest
from support.channel import create_channel, create_positions, write_examples

from roadword.node.common.errors import RoadwordError

PAIR_M = create_positions(0, 10)


def test_loss_rate_matches_the_setting():
    channel, positions_m = create_channel(loss=0.2), create_positions(0, 1, 2)
    received_count = sum(len(channel.deliver_frames(0, [0], [100], positions_m)[0]) for _ in range(1000))
    assert received_count == pytest.approx(1600, abs=60)
    assert channel.counts["frames_lost"] == 2000 - received_count


def test_ocb_drops_the_first_frame_in_each_direction_and_after_240_s_of_silence():
    channel = create_channel(ocb=True, primer=False)
    assert channel.deliver_frames(0, [0, 0, 1], [100] * 3, PAIR_M) == [[], [1], []]
    assert channel.deliver_frames(240_000, [0], [100], PAIR_M) == [[1]]
    assert channel.deliver_frames(241_000, [0, 1], [100] * 2, PAIR_M) == [[1], []]
    assert (channel.counts["frames_unknown_sender"], channel.air_bytes) == (3, 6 * 166)


def test_one_primer_per_burst_admits_the_sender_and_costs_its_headers():
    channel = create_channel(ocb=True)
    assert channel.deliver_frames(0, [0, 0, 1], [100] * 3, PAIR_M) == [[1], [1], [0]]
    assert (channel.counts["primers_sent"], channel.counts["frames_sent"]) == (2, 3)
    assert channel.air_bytes == 3 * 166 + 2 * 66


def test_a_lost_primer_admits_nobody():
    channel = create_channel(ocb=True, loss=0.5)
    received = [channel.deliver_frames(300_000 * step, [0], [100], PAIR_M) for step in range(1000)]
    assert received.count([[1]]) == pytest.approx(250, abs=45)


@pytest.mark.parametrize(("name", "far_m"), [("Exponential", 300), ("LogDistance", 500)])
def test_documented_models_run(tmp_path, name, far_m):
    channel = create_channel(model=f"{write_examples(tmp_path)}:{name}", parameters={"scale_m": 20})
    assert channel.deliver_frames(0, [0], [100], create_positions(0, 0.01, far_m)) == [[1]]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        *(
            (text, "must return 1 lists of node indexes from 0 to 1")
            for text in ("None", "[]", "[[2]]", "[[-1]]")
        ),
        ("[[True, False]]", "node indexes"),
        ("1 / 0", "at line 4: ZeroDivisionError"),
    ],
)
def test_a_faulty_model_gives_one_line(tmp_path, expression, message):
    (tmp_path / "bad.py").write_text(
        "from roadword.harness.network.channel_model import ChannelModel\n"
        f"class Bad(ChannelModel):\n def deliver_frames(self, *arguments):\n  return {expression}\n"
    )
    with pytest.raises(RoadwordError, match=message):
        create_channel(model=f"{tmp_path}/bad.py:Bad").deliver_frames(0, [0], [100], PAIR_M)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "rayleigh"}, "disc, fading, urban or file.py:Class, got 'rayleigh'"),
        ({"model": "json:loads"}, "must be a subclass"),
        ({"step_ms": 30}, "step_ms must be one of 10, 20, 25"),
        ({"model": "Urban"}, "the generated city has no buildings"),
    ],
)
def test_invalid_settings_name_the_cause(settings, message):
    with pytest.raises(RoadwordError, match=message):
        create_channel(**settings)
