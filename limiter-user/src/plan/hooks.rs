//! The places where a policy needs a program, and the queue that it needs.

use limiter_common::connections::Room;
use serde::{Deserialize, Serialize};

use super::{Environment, layered_rules};
use crate::policy::{Direction, Policy, Unit};

/// Sources that can all have a full backlog without displacing each other's packets.
const BACKLOGGED_SOURCES: u64 = 1024;

/// An IP packet in the shortest Ethernet frame.
const SMALLEST_PACKET: u64 = 46;

const QUEUE_LENGTHS: std::ops::RangeInclusive<u64> = 10_000..=3_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    /// In this process, where delays are only counted and no tick decides a verdict.
    Offline,
    Xdp,
    Tc(Direction),
    /// All incoming traffic, in tc mode.
    TcInPlaceOfXdp,
    /// Outgoing traffic under no rule, whose connections are recorded.
    Tracker,
}

impl Hook {
    /// Those at which a policy needs a program. The first decides incoming packets.
    pub fn all_for(
        policy: &Policy,
        environment: &Environment,
        tracking: Tracking,
    ) -> impl Iterator<Item = Self> {
        let setup = TcSetup::of(policy, environment);
        let first = if environment.is_tc_mode { Self::TcInPlaceOfXdp } else { Self::Xdp };
        let ingress = setup.ingress && !environment.is_tc_mode;
        let ways = [(Direction::Ingress, ingress), (Direction::Egress, setup.egress)];
        let later = ways.into_iter().filter(|(_, is_needed)| *is_needed);
        let tracker = (tracking != Tracking::Off && !setup.egress).then_some(Self::Tracker);
        std::iter::once(first).chain(later.map(|(way, _)| Self::Tc(way))).chain(tracker)
    }

    pub fn is_in_tc(self) -> bool {
        matches!(self, Self::Tc(_) | Self::TcInPlaceOfXdp | Self::Tracker)
    }

    pub fn direction(self) -> Direction {
        match self {
            Self::Tc(way) => way,
            Self::Tracker => Direction::Egress,
            Self::Offline | Self::Xdp | Self::TcInPlaceOfXdp => Direction::Ingress,
        }
    }
}

/// Which connections are recorded. Part of the pinned format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tracking {
    #[default]
    Off,
    /// Those that this side opens.
    Opened,
    /// Those that it accepts too.
    All,
}

impl Tracking {
    fn of(policy: &Policy) -> Self {
        if policy.rules.iter().any(|rule| rule.established.is_some()) {
            Self::All
        } else if policy.allow_replies || policy.bans_automatically() {
            Self::Opened
        } else {
            Self::Off
        }
    }

    pub fn is_off(&self) -> bool {
        *self == Self::Off
    }

    pub fn rooms(self) -> &'static [Room] {
        &[Room::Opened, Room::Accepted][..self as usize]
    }
}

/// What a policy needs of tc. Part of the pinned format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TcSetup {
    ingress: bool,
    egress: bool,
    /// In packets. Zero where nothing is delayed.
    pub queue_length: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    delays_ingress: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    delays_egress: bool,
    #[serde(default, skip_serializing_if = "Tracking::is_off")]
    pub tracking: Tracking,
}

impl TcSetup {
    pub fn of(policy: &Policy, environment: &Environment) -> Self {
        let mut tc_setup = Self { ingress: environment.is_tc_mode, ..Self::default() };
        let mut backlog = 0;
        for rule in layered_rules(policy) {
            let is_ingress = rule.id.direction.is_ingress();
            tc_setup.ingress |= is_ingress && rule.queues();
            tc_setup.egress |= !is_ingress;
            tc_setup.delays_ingress |= is_ingress && rule.queues();
            tc_setup.delays_egress |= !is_ingress && rule.queues();
            for limit in rule.layers.iter().map(|layer| &layer.limit).filter(|_| rule.queues()) {
                let least =
                    if limit.rate.unit == Unit::Bytes { SMALLEST_PACKET } else { limit.cost() };
                backlog += limit.max_delay().map_or(0, |most| limit.rate.over(most) / least + 1);
            }
        }
        tc_setup.tracking = Tracking::of(policy);
        if backlog != 0 {
            let length = backlog.saturating_mul(BACKLOGGED_SOURCES);
            tc_setup.queue_length =
                length.clamp(*QUEUE_LENGTHS.start(), *QUEUE_LENGTHS.end()) as u32;
        }
        tc_setup
    }

    /// A narrow ban spares replies, and may outlast the policy that imposed it.
    pub fn for_narrow_bans() -> Self {
        Self { tracking: Tracking::Opened, ..Self::default() }
    }

    pub fn union(self, other: Self) -> Self {
        Self {
            ingress: self.ingress || other.ingress,
            egress: self.egress || other.egress,
            queue_length: self.queue_length.max(other.queue_length),
            delays_ingress: self.delays_ingress || other.delays_ingress,
            delays_egress: self.delays_egress || other.delays_egress,
            tracking: self.tracking.max(other.tracking),
        }
    }

    pub fn has(self, way: Direction) -> bool {
        if way.is_ingress() { self.ingress } else { self.egress || self.tracking != Tracking::Off }
    }

    pub fn delays(self, way: Direction) -> bool {
        if way.is_ingress() { self.delays_ingress } else { self.delays_egress }
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}
