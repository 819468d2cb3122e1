"""The engine's settings and parameters. Scenario files and device configurations share them."""

from enum import Enum, auto
from typing import Annotated

from msgspec import Meta, Struct

from roadword.node.common.parameters import (
    Count,
    Fraction,
    NonNegative,
    OpenFraction,
    Parameters,
    Positive,
    PositiveFraction,
)

# The lower bound keeps the product of a period and its factors above the timer's resolution of 1 ms.
type Period = Annotated[float, Meta(ge=0.2, le=1e7)]
type PeriodFactor = Annotated[float, Meta(ge=0.2, le=100)]


class Role(Enum):
    VEHICLE = auto()
    STATIONARY = auto()  # a vehicle's configuration at a fixed point
    ROADSIDE = auto()


class PeerParameters(Parameters, frozen=True):
    min_pseudonym_lifetime_s: Positive = 120.0
    max_pseudonym_lifetime_s: Positive = 300.0
    max_flood_age_s: Positive = 60.0  # an older report is not flooded
    max_report_age_s: Positive = 24 * 3600.0
    max_queued_floods: Count = 800
    burst_frame_count: Count = 20  # so many frames at one time are a burst, in which copies are skipped
    dense_neighbour_count: Count = 60  # from so many neighbours, a node sends less,
    target_neighbour_count: Count = 25  # until it receives from only so many
    density_memory_s: Positive = 200.0  # the time constant of the peak neighbour count
    unknown_kind_fraction: Fraction = 0.1  # of the database, for reports that no application handles
    unknown_kind_rate_hz: Positive = 0.2
    unknown_kind_significance_s: NonNegative = 30.0


class AntiEntropyParameters(Parameters, frozen=True):
    """Utility is the ranker's expected label. The defaults were tuned on simulations with seeds from 101."""

    min_significance_s: NonNegative = 8.0  # a smaller correction is not announced or rate-limited
    prompt_significance_s: NonNegative = 15.0  # from here, a report brings the next broadcast forward
    flood_significance_s: Positive = 30.0
    response_delay_s: Period = 4.0  # long enough to overhear another neighbour's response
    min_report_utility: Fraction = 0.075
    min_frame_utility: NonNegative = 0.17  # the sum that justifies a frame without a digest
    idle_utility: OpenFraction = 0.02  # of an old report, to an arbitrary receiver
    beacon_period_s: Positive = 15.0  # at a total utility of 1
    beacon_exponent: Annotated[float, Meta(ge=0, le=4)] = 0.85  # the period is divided by utility to this
    min_period_s: Period = 5.0
    max_period_s: Period = 150.0
    due_fraction: Fraction = 0.7  # of the period, after which a broadcast includes the digest
    delay_periods: PeriodFactor = 1.45  # jitter shortens a delay by up to half; it must exceed due_fraction
    backoff_fraction: NonNegative = 0.2  # the period is at most this fraction of the time since a flood,
    min_backoff_s: Period = 55.0  # or this
    period_scale_no_neighbours: PeriodFactor = 0.65
    period_scale_per_neighbour: NonNegative = 0.17
    max_scaling_neighbours: Count = 20
    redundancy_count: Count = 3  # Trickle's k (RFC 6206): so many consistent digests suppress the next
    forwarder_count: Count = 5  # the expected number of receivers that forward or answer a frame
    utility_report_count: Count = 20  # the top reports whose utility sets the period
    announce_s: NonNegative = 180.0  # how long the digest lists a report that has no weight
    min_announce_weight: Fraction = 0.2
    min_offer_weight: Fraction = 0.3  # to send a report to a neighbour that lacks its subject
    exploration_interval: Count = 6  # while learning, one broadcast in so many sends random reports
    exploration_report_count: Count = 4
    sender_rate_hz: Positive = 0.5  # significant reports that one pseudonym may deliver
    sender_burst_count: Positive = 60.0
    bytes_per_s: Positive = 25.0  # for digests and responses, whatever the ranker scores
    burst_bytes: Positive = 4000.0
    target_bytes_per_s: Positive = 1.0  # the budget is this rate,
    target_bytes_per_m: NonNegative = 0.54  # plus this for the distance driven
    max_paced_speed_mps: Positive = 20.0  # up to this speed, which also applies to a stationary node
    min_price: Annotated[float, Meta(ge=0.01, le=1)] = 0.45  # scales the thresholds within the budget,
    doubling_bytes: Positive = 2000.0  # and doubles with each so many bytes of excess
    offer_bytes_per_s: Positive = 3.5  # for the summaries that a new neighbour is offered
    offer_burst_bytes: Positive = 1500.0
    offer_interval_s: NonNegative = 90.0  # until the same pseudonym gets another offer
    min_offer_count: Count = 4  # fewer summaries do not justify a frame
    transfer_period_s: Period = 1.5  # between the frames of a bulk transfer
    transfer_interval_s: NonNegative = 600.0  # the mean time between bulk transfers
    roadside_period_s: Period = 6.0
    roadside_bytes_per_s: Positive = 100.0


class OnlineLearningParameters(Parameters, frozen=True):
    prior_precision: Positive = 2.0
    memory_examples: Count = 1000  # the time constant with which old examples are forgotten


class GossipSettings(Struct, frozen=True, forbid_unknown_fields=True):
    database_reports: Annotated[int, Meta(ge=1, le=100_000)] = 200  # as in the paper
    broadcast_reports: Annotated[int, Meta(ge=1, le=100_000)] = 10  # the paper's cap on K
    range_m: Annotated[float, Meta(gt=0, le=100_000)] = 250.0
    bit_rate_mbps: Annotated[float, Meta(ge=0.001, le=10_000)] = 6.0  # 802.11p's default
    channel_share: PositiveFraction = 0.125  # the load of all neighbours at which 90% of frames arrive
    duty_cycle: PositiveFraction = 0.03  # the maximum load of one node
    goal: str | None = None  # the label function; when it is set, the node emits training examples
    learn_online: bool = False  # whether the node corrects its ranker from those examples
    peer: PeerParameters = PeerParameters()
    anti_entropy: AntiEntropyParameters = AntiEntropyParameters()
    online_learning: OnlineLearningParameters = OnlineLearningParameters()
