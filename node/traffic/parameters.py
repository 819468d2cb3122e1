"""Parameters of the travel-time application. The defaults were tuned on simulations and real drives."""

from typing import Annotated

from msgspec import Meta

from roadword.node.common.parameters import (
    Count,
    Fraction,
    NonNegative,
    OpenFraction,
    Parameters,
    Positive,
    PositiveFraction,
)

type Probability = Annotated[float, Meta(ge=1e-6, le=1)]  # a product of two must not underflow
type Sigma = Annotated[float, Meta(ge=0.01, le=2)]  # a standard deviation on a logarithmic scale


class EstimatorParameters(Parameters, frozen=True):
    tick_s: Count = 60  # estimates age in steps, so that between steps only a report changes a route
    noise_sigma: Sigma = 0.1  # of a driving time's logarithm, between vehicles at one time
    persistence_prior_ratio: PositiveFraction = 0.5  # between consecutive hypotheses for a deviation's gain
    persistence_memory_count: Annotated[int, Meta(ge=2, le=10_000_000)] = 300  # measurements
    deviation_lifetime_s: Positive = 1000.0
    max_deviation_z: Annotated[float, Meta(gt=0, le=20)] = (
        3.0  # in standard deviations; only an incident explains more
    )
    neighbour_correlation: Fraction = 0.3  # of the deviations on consecutive segments of a road
    volatility_exponent: Annotated[float, Meta(ge=0, le=4)] = 1.0  # of a typical time over its prior,
    max_volatility_ratio: Annotated[float, Meta(ge=1, le=10)] = 2.0  # up to this ratio
    incident_probability: Probability = 0.013  # that a traversal meets an unreported incident
    incident_slowdown: Annotated[float, Meta(ge=1, le=100)] = 6.0  # the mean and
    incident_sigma: Sigma = 0.7  # the spread of its log-normal prior
    same_delay_probability: Fraction = 0.7  # that a lasting incident has kept its delay,
    repeat_sigma: Sigma = 0.25  # within this spread
    stuck_confidence: Probability = 0.98  # that a report from a stuck vehicle is an incident
    stuck_z: Annotated[float, Meta(ge=0, le=10)] = 3.0  # a vehicle is stuck at so many standard deviations,
    min_stuck_delay_s: Positive = 3.0  # plus this
    max_slowdown: Positive = 15.0  # one report adds at most this multiple of free flow,
    max_wait_s: NonNegative = 300.0  # plus this
    max_extended_slowdown: Annotated[float, Meta(ge=1, le=100)] = 10.0  # on unreported adjacent segments
    rereport_estimate_factor: Annotated[float, Meta(ge=1, le=100)] = 1.5  # repeat a report at this delay
    min_probability: PositiveFraction = 0.03
    min_extended_probability: Fraction = 0.2  # a less probable incident stays on its segment
    min_announced_probability: Fraction = 0.3  # digests list an incident from this confidence,
    announced_deviation_s: Positive = 20.0  # and a deviation of about this size
    min_change_s: NonNegative = 2.0  # a smaller change waits for the next tick
    cleared_neighbour_discount: Fraction = 0.3  # scales a probability when adjacent congestion has cleared
    same_incident_s: NonNegative = 600.0  # adjacent congestion that began within this is one incident
    congestion_retention_s: NonNegative = 2400.0
    report_retention_s: Positive = 3 * 3600.0
    forecast_weight: Fraction = 0.7
    forecast_span_s: NonNegative = 600.0  # a forecast applies for this long before and after its time
    measurement_priority_s: NonNegative = 180.0  # a measurement overrides forecasts for this long
    interval_variance_factor: Positive = 2.2  # scales the sum of a route's variances,
    route_sigma: Fraction = 0.03  # and this is the relative error that its segments have in common


class TypicalParameters(Parameters, frozen=True):
    update_s: Count = 180  # the typical times are recomputed at this interval,
    update_gain_s: Positive = 100.0  # and at the next tick after summaries with this total correction
    daily_decay: PositiveFraction = 0.88  # of the weights
    kernel_exponent: Annotated[float, Meta(ge=0.1, le=10)] = 1.0  # higher gives adjacent slots less weight
    other_slots_weight: Positive = 0.45  # of all other times of day together, in measurements
    max_sample_ratio: Annotated[float, Meta(ge=1, le=100)] = 3.0  # a measurement is clipped to this factor
    max_clipped_fraction: PositiveFraction = 0.2  # above this, the node takes its sensor to be faulty,
    clipped_memory_count: Annotated[int, Meta(ge=2, le=10_000_000)] = 30  # over so many measurements
    outlier_count: NonNegative = 2.0  # a mean that so many clipped measurements explain is shrunk
    level_shrinkage_count: Positive = 4.0  # the weight of the prior of a road class
    fraction_prior_ratio: PositiveFraction = 0.55  # between consecutive hypotheses for the shrinkage
    memory_count: Annotated[int, Meta(ge=2, le=10_000_000)] = 500  # measurements that select among them
    max_plausible_ratio: Annotated[float, Meta(ge=1, le=100)] = 4.0  # of a received mean to the typical time;
    implausible_rate_hz: Positive = 1 / 120  # higher means are accepted at this rate,
    implausible_burst_count: Positive = 20.0  # from all senders together
    min_priority_s: NonNegative = 5.0  # a summary that would correct less is not sent
    lifetime_factor: Positive = 3.0  # scales the significance of a summary, which stays useful for days
    initial_priority: NonNegative = 1.0  # of a stored block, relative to one whose last measurements are new
    priority_decay: Fraction = 0.5  # each time that a block is sent or received
    relay_priority: Fraction = 1.0  # the part of a received correction that neighbours are expected to lack
    min_transfer_level: Count = 44  # a lower level of a neighbour counts as this
    transfer_level_difference: Count = 16  # a neighbour whose level is this much lower gets a bulk transfer
    transfer_count: Count = 120  # of so many summaries


class DelayParameters(Parameters, frozen=True):
    memory_count: Annotated[int, Meta(ge=2, le=10_000_000)] = 200  # samples
    dense_sample_count: Count = 48  # after so many measurements since the start,
    sample_interval: Count = 4  # only one in so many is a sample
    free_flow_probability: OpenFraction = 0.85  # the prior that normal driving is at free flow,
    no_wait_probability: OpenFraction = 0.6  # and that intersections have no waits,
    gps_no_wait_probability: OpenFraction = 0.2  # or this for a node with a receiver
    prior_sigma: Sigma = 0.12
    error_density: Probability = 0.001  # of timing errors, per unit of a travel time's logarithm
    slow_sample_weight: Fraction = 0.25  # of a slow traversal that follows another
    wait_tail_probability: Probability = 0.02  # a rarer wait is a sign of congestion


class RoutingParameters(Parameters, frozen=True):
    cost_spread: Fraction = 0.06  # each vehicle raises each segment's cost by a random fraction up to this
    min_gain_s: NonNegative = 0.5  # a route is replaced only for a gain above this


class IncidentDurationParameters(Parameters, frozen=True):
    medium_s: Positive = 450.0  # the scale of an incident's duration;
    scale_ratio: Annotated[float, Meta(ge=1, le=100)] = 2.0  # short and long ones differ by this factor,
    long_s: Positive = 6 * 3600.0  # and roadworks last this long
    weibull_shape: Annotated[float, Meta(gt=0, le=10)] = 2.0
    false_probability: Annotated[float, Meta(ge=1e-6, le=0.45)] = 0.03  # the priors of a false report,
    long_probability: Annotated[float, Meta(ge=1e-6, le=0.45)] = 0.1  # and of roadworks
    clear_noise: Probability = 0.1  # the probability that a later report of free flow is misleading
    congested_noise: Probability = 0.3  # higher: congestion may be new, and is reported more often
    forgetting_rate: Fraction = 0.03


class CongestionExtentParameters(Parameters, frozen=True):
    downstream_probability: Fraction = 0.33  # that the next segment of the same road is congested too
    upstream_probability: Fraction = 0.13
    max_length_m: Positive = 670.0
    turn_weight: Fraction = 0.05  # relative to continuing straight
    min_straight_cosine: Fraction = 0.7
    minor_road_weight: PositiveFraction = 0.3
    min_probability: PositiveFraction = 0.04


class WidespreadCongestionParameters(Parameters, frozen=True):
    discovery_s: Positive = 500.0  # the mean time until an incident is reported
    min_fraction: Annotated[float, Meta(gt=0, le=0.5)] = 0.2  # of a highway class
    uncongested_pseudo_count: Positive = 0.7


class CorroborationParameters(Parameters, frozen=True):
    window_s: Count = 1200  # how long a claim is counted
    max_isolated_per_sender: Positive = 20.0  # limits on the weight of isolated claims
    max_isolated: Positive = 32.0
    doubling_segment_count: Count = 48  # so many corroborated segments double those limits
    max_per_sender: Positive = 100.0  # the weight of one pseudonym's claims; and its other reports
    highway_weight: NonNegative = 0.25  # widespread highway congestion is legitimately scattered
    forecast_weight: NonNegative = 0.5  # so are a roadside unit's forecasts
    extreme_weight: NonNegative = 4.0  # for a delay above the most that one report can add
    max_slowdown_ratio: Annotated[float, Meta(ge=1, le=100)] = 1.8  # between claims that confirm each other
    large_slowdown: Annotated[float, Meta(ge=1, le=100)] = 2.5  # from here, isolated claims are counted:
    confirmation_weight: Positive = 4.0  # one confirmed claim outweighs so many of them,
    max_unconfirmed: Positive = 10.0  # and above this balance, each needs a confirmation
    unconfirmed_rate_hz: NonNegative = 3 / 3600  # the balance falls at this rate while the node runs
    min_repeat_s: NonNegative = 10.0  # a repetition within this time does not corroborate a claim
    cross_sender_window_s: NonNegative = 60.0  # a rejected claim corroborates other senders for this long


class StopDetectionParameters(Parameters, frozen=True):
    stop_length_m: Positive = 30.0  # contains the fixes of a stationary vehicle
    stop_ms: Count = 15_000
    margin_m: NonNegative = 5.0
    stop_line_m: NonNegative = 25.0  # a stop this far before an intersection,
    overshoot_m: Annotated[float, Meta(ge=0, le=29)] = 12.0  # or this far past it, is a control delay
    queue_m: Positive = 150.0  # three stops within this, two of them mid-block, are a queue
    highway_queue_m: Positive = 500.0
    dense_queue_m: NonNegative = 75.0  # any three stops within this are a queue
    max_control_delay_ms: Count = 35_000  # a longer single stop may be a bus stop, and counts as
    default_control_delay_ms: Count = 15_000
    max_queue_stop_ms: Count = 120_000
    latency_ms: Count = 5000  # the start of a stop that is still too short to detect


class SlowTrafficParameters(Parameters, frozen=True):
    window_ms: Count = 27_000
    exact_window_ms: Count = 10_000  # exact positions show a steady speed sooner than fixes do
    min_fix_count: Annotated[int, Meta(ge=6, le=10_000)] = 21
    min_speed_mps: Positive = 0.7
    max_speed_mps: Positive = 4.5
    midpoint_tolerance_m: NonNegative = 2.5  # how far the middle third may deviate from a constant speed,
    midpoint_tolerance_ratio: NonNegative = 0.1  # plus this fraction of the distance
    end_tolerance_m: NonNegative = 4.0  # for the mean of the three fixes at either end
    fix_tolerance_m: NonNegative = 15.0
    min_segment_fraction: Fraction = 0.9  # of the distance must be on one segment,
    end_clearance_m: NonNegative = 3.0  # and this far from its end


class MeasurementParameters(Parameters, frozen=True):
    parked_ms: Count = 300_000  # a vehicle has parked after this long,
    parked_m: Positive = 50.0  # within this distance
    stationary_mps: NonNegative = 0.2
    min_fix_interval_ms: Count = 400  # faster receivers add work and no accuracy
    settle_m: Annotated[float, Meta(ge=30, le=1000)] = 30.0  # past an intersection, where its time is final
    max_gap_ms: Count = 35_000  # a longer gap between fixes, over
    max_gap_m: NonNegative = 60.0  # this distance, is not timed
    off_road_distance_m: Positive = 35.0
    max_speed_ratio: Positive = 4.0  # to free flow; a faster traversal is a matching error
    slow_speed_ratio: Fraction = 0.65  # below this, check whether the vehicle is stuck
    recheck_s: Positive = 10.0
    overdue_s: NonNegative = 2.0  # after a vehicle at speed should have left its segment
    private_m: NonNegative = 300.0  # around the start and the end of a drive
    min_jam_delay_s: NonNegative = 25.0  # a shorter delay is withheld like any other report
    parking_manoeuvre_m: NonNegative = 30.0


class TrafficParameters(Parameters, frozen=True):
    estimator: EstimatorParameters = EstimatorParameters()
    incident_duration: IncidentDurationParameters = IncidentDurationParameters()
    congestion_extent: CongestionExtentParameters = CongestionExtentParameters()
    widespread_congestion: WidespreadCongestionParameters = WidespreadCongestionParameters()
    typical: TypicalParameters = TypicalParameters()
    delay: DelayParameters = DelayParameters()
    routing: RoutingParameters = RoutingParameters()
    corroboration: CorroborationParameters = CorroborationParameters()
    measurement: MeasurementParameters = MeasurementParameters()
    stop_detection: StopDetectionParameters = StopDetectionParameters()
    slow_traffic: SlowTrafficParameters = SlowTrafficParameters()


DEFAULT_PARAMETERS = TrafficParameters()
