"""Upper bounds on input size, which reject a pathological file before it exhausts memory."""

from dataclasses import dataclass

from roadword.node.common.errors import RoadwordError


@dataclass
class SizeLimit:
    max_bytes: int  # after decompression
    hint: str

    def check_size(self, size: int) -> None:
        """Raise RoadwordError if `size`, in bytes, exceeds `max_bytes`."""
        if size > self.max_bytes:
            limit_mb = self.max_bytes / 1e6
            raise RoadwordError(f"size is over the limit of {limit_mb:,.0f} MB unpacked; {self.hint}")


MAP_SIZE = SizeLimit(500_000_000, "use a smaller region")
TRACE_SIZE = SizeLimit(200_000_000, "split the file")  # weeks of fixes
LINE_SIZE = SizeLimit(20_000_000, "keep one line, with fewer points")
MAX_TRACE_LINES = 5_000_000
MAX_ROAD_POINTS = 10_000_000
MAX_ROADS_AT_NODE = 100  # the turn count is quadratic in this
MAX_XML_DEPTH = 32
