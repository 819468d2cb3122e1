from roadword.node.gossip.frames import Frame, encode_frame
from roadword.node.gossip.reports import Report
from roadword.node.security.encryption import Keyring, generate_key


def test_ciphertexts_share_no_substring_with_plaintext_or_each_other():
    keyring = Keyring([generate_key()])
    frame = Frame(1_700_000_000, 1, 0, False, 2**63, 0, [Report(1, 2**62, 1_700_000_000, 500)])
    plaintext, first, second = (
        {data[offset : offset + 4] for offset in range(len(data) - 3)}
        for data in (encode_frame(frame), keyring.seal(frame), keyring.seal(frame))
    )
    assert not plaintext & first and not first & second
