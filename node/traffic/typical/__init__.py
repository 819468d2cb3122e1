"""Typical travel times: their storage, their estimation, and their exchange as summaries."""
