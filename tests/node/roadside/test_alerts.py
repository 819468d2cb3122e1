import json

from roadword.node.roadside import alerts


def test_alerts_fit_packet_and_count_omitted_problems():
    problem = dict.fromkeys(alerts.ALERT_FIELDS, "x" * 100) | {
        "sensors": ["é" * 50] * 449,
        "recommendations": [],
    }
    advice = dict.fromkeys(("as_of", "as_of_s", "status", "message")) | {"problems": [problem] * 30}
    failed = [{"sensor": "語" * 200, "state": "failed", "reason": "stuck"}] * 449
    payload = alerts.encode_messages(advice | {"sensors": failed})["alerts"]
    message = json.loads(payload)
    assert len(payload) < 32_000 and len(message["problems"]) + message["omitted"] == 30
    assert message["problems"][0]["sensor_count"] == message["failed_count"] == 449
