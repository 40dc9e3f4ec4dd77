//! Numbers for each limit of a policy, which a capture would have fitted.

use std::io::Read;

use anyhow::Result;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::{
    Capture, Summary, Undecided,
    demand::{Demand, Fit},
    survey::{Surveyed, survey},
};
use crate::{
    policy::{Limit, Meter, Per, Policy, Rate, Unit},
    stats::Traffic,
};

/// The most tokens that a bucket may hold.
const MOST_TOKENS: u64 = 1_000_000_000;

#[derive(Serialize)]
pub struct Proposals {
    pub busiest_second: Traffic,
    pub limits: Vec<LimitProposals>,
    pub undecided: Vec<Undecided>,
    #[serde(skip)]
    pub capture: Summary,
}

#[derive(Serialize)]
pub struct LimitProposals {
    /// Nothing, for a limit over all rules.
    pub rule: Option<String>,
    /// Its place in the file among the limits of its rule, or among those over all rules.
    pub index: usize,
    pub per: Per,
    pub unit: Unit,
    /// The sources, subnets, destinations or flows that reached it.
    pub buckets: usize,
    pub suggestions: Vec<Proposal>,
    #[serde(skip)]
    pub current: Limit,
}

/// The keys to set in the limit. The others stay as they are.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Proposal {
    /// At least this share of the buckets stays within the limit.
    pub percent: f64,
    pub rate: String,
    /// A sliding window has none.
    pub capacity: Option<u64>,
    /// Only where the peak of a trTCM has to rise with its rate.
    pub peak_rate: Option<String>,
    pub peak_capacity: Option<u64>,
    pub buckets_limited: usize,
}

pub fn propose(
    capture: Capture<impl Read>,
    policy: &Policy,
    max_buckets: u32,
) -> Result<Proposals> {
    let survey = survey(capture, policy, max_buckets)?;
    Ok(Proposals {
        busiest_second: survey.busiest_second,
        limits: survey.limits.into_iter().map(LimitProposals::of).collect(),
        undecided: survey.undecided,
        capture: survey.capture,
    })
}

impl LimitProposals {
    fn of(Surveyed { rule, place, limit, demand, .. }: Surveyed) -> Self {
        let mut fits: Vec<_> = demand.fits().collect();
        // Among few buckets, every share is all of them.
        fits.dedup_by_key(|fit| (fit.rate, fit.capacity));
        let suggestions = fits.into_iter().filter_map(|fit| Proposal::of(&limit, &demand, fit));
        Self {
            rule,
            index: place,
            per: limit.per,
            unit: limit.rate.unit,
            buckets: demand.buckets(),
            suggestions: suggestions.collect(),
            current: limit,
        }
    }
}

impl Proposal {
    /// Nothing, if a policy could not hold the numbers.
    fn of(limit: &Limit, demand: &Demand, fit: Fit) -> Option<Self> {
        let (rate, capacity) = match demand {
            Demand::Rate(ladder, _) => {
                let rate = fit.rate * limit.cost();
                let capacity = fit.capacity * limit.cost();
                (ladder.unit() == Unit::Bytes || capacity <= MOST_TOKENS).then_some(())?;
                let rate = ladder.spelled(rate);
                // Tokens are not packets, where a packet costs several.
                (if limit.cost() == 1 { rate } else { rate.replace("pps", "/s") }, Some(capacity))
            }
            Demand::Window(..) => {
                let written = limit.rate.to_string();
                let period = written.split_once('/').map_or("s", |(_, period)| period.trim());
                (format!("{}/{period}", fit.rate), None)
            }
        };
        let per_second = rate.parse::<Rate>().ok()?.per_second();
        let (peak_rate, peak_capacity) = match (&limit.meter, capacity) {
            (Meter::Trtcm { peak, .. }, Some(capacity)) => {
                let is_slow = peak.rate.per_second() < per_second;
                let is_shallow = is_slow || peak.capacity < capacity;
                (is_slow.then(|| rate.clone()), is_shallow.then(|| capacity.max(peak.capacity)))
            }
            _ => (None, None),
        };
        let Fit { percent, buckets_limited, .. } = fit;
        Some(Self { percent, rate, capacity, peak_rate, peak_capacity, buckets_limited })
    }
}
