"""The `[parking]` table of a scenario."""

from typing import Annotated

from msgspec import Meta, Struct


class ParkingSettings(Struct, frozen=True, forbid_unknown_fields=True):
    spaces_per_km: Annotated[float, Meta(gt=0, le=400)] = 50.0  # in each direction of a street
    occupancy: Annotated[float, Meta(ge=0, le=0.999)] = 0.98
    stay_minutes: Annotated[float, Meta(ge=5, le=7 * 24 * 60)] = 240.0  # the mean for background cars
    walk_m: Annotated[float, Meta(gt=0, le=10_000)] = 400.0  # a driver takes any space this near
    max_search_s: Annotated[float, Meta(ge=1, le=7200)] = 600.0  # a longer search is abandoned
