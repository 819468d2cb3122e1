"""The `[node.applications.parking]` table."""

from roadword.node.common.parameters import Count, Fraction, Parameters, Positive


class ParkingParameters(Parameters, frozen=True):
    """The defaults were tuned on simulations with seeds from 101."""

    vacancy_s: Positive = 200.0  # the mean time for which an observed space stays free
    max_age_s: Positive = 900.0  # the output omits an older observation
    max_segments: Count = 2000  # with a stored observation
    prior_free_per_km: Positive = 2.0  # on a street with no observation; own observations update it
    prior_weight_km: Positive = 1.0
    density_memory_km: Positive = 20.0  # the distance over which own observations are forgotten
    space_value_s: Positive = 60.0  # the significance of a certain space that was not known
    min_report_change: Fraction = 0.04  # in probability; a smaller change is not reported
    approach_m: Positive = 450.0  # guidance starts at this distance from the destination
    search_radius_m: Positive = 500.0  # around the destination; it grows where streets are few
    walking_speed_mps: Positive = 1.4
    en_route_fraction: Fraction = 0.25  # of the mean density, expected on the way to a candidate
    sweep_ratio: Positive = 2.0  # kerb within a blind search's walk, over kerb that it drives
    search_timeout_s: Positive = 1800.0
