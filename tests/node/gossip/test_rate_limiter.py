from roadword.node.gossip.neighbour_table import MAX_NEIGHBOURS
from roadword.node.gossip.rate_limiter import PerSenderRateLimiter, TokenBucket


def test_least_recent_pseudonym_is_evicted_first():
    limiter = PerSenderRateLimiter(0.5, 60)
    for pseudonym in range(1, 2 * MAX_NEIGHBOURS):
        limiter.consume_token(pseudonym, 1000)
        if pseudonym % 1000 == 0:
            limiter.consume_token(0, 1000)
    assert [
        limiter.get_available_tokens(pseudonym, 1000) for pseudonym in (0, 1, 2 * MAX_NEIGHBOURS - 1)
    ] == [52, 60, 59]


def test_overdraft_is_repaid_in_full():
    bucket = TokenBucket(25, 4000)
    assert bucket.try_consume(24_850, 0)  # 994 s of refill; the burst covers 160 s
    assert [bucket.try_consume(0, utc_s) for utc_s in (1, 833, 834)] == [False, False, True]
