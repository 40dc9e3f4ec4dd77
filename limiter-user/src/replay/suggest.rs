//! Finds limits that a capture would have fitted, in one pass.
//!
//! At each of a ladder of rates, every source has a debt that its packets raise and time pays off.
//! The deepest that it gets is exactly the least capacity that drops nothing at that rate.

use std::{collections::hash_map::Entry, io::Read};

use anyhow::{Result, bail};
use foldhash::HashMap;
use limiter_common::{layout::key::Family, parse::Kind};
use serde::Serialize;

use super::{Capture, Grouping, Source, Summary, busiest::BusiestSecond};
use crate::{
    policy::{Policy, Prefix, Side, Unit},
    problem::Problem,
    stats::Traffic,
};

/// Rates go 1, 2, 5, 10 and so on: from 1 pps to 100 Mpps, and from 2 kbit/s to 200 Gbit/s.
const RUNGS: usize = 25;
const LOWEST_BYTES_PER_SECOND: u64 = 250;

/// Debts are kept in billionths, so that a nanosecond pays off a whole number of them.
const PARTS: u64 = 1_000_000_000;

/// The shares of sources to spare, in tenths of a percent.
const SHARES: [usize; 3] = [1000, 999, 990];

#[derive(Serialize)]
pub struct Suggestions {
    pub sources: usize,
    /// Of all those sources together.
    pub busiest_second: Traffic,
    pub suggestions: Vec<Suggestion>,
    #[serde(skip)]
    pub capture: Summary,
}

#[derive(Serialize)]
pub struct Suggestion {
    /// At least this share of the sources loses nothing.
    pub percent: f64,
    pub unit: Unit,
    pub rate: String,
    pub capacity: u64,
    pub sources_limited: usize,
    pub flags: String,
}

#[derive(Clone, Copy, Default)]
struct Debt {
    now: u64,
    deepest: u64,
}

/// Most sources of a large capture send one packet, and need no ladders.
enum History {
    Once { time: u64, size: u32 },
    Often { last_time: u64, ladders: Box<[[Debt; RUNGS]; 2]> },
}

const UNITS: [Unit; 2] = [Unit::Tokens, Unit::Bytes];

const RATES: [[u64; RUNGS]; 2] = {
    let mut rates = [[0; RUNGS]; 2];
    let mut rung = 0;
    while rung < RUNGS {
        rates[0][rung] = [1, 2, 5][rung % 3] * 10u64.pow(rung as u32 / 3);
        rates[1][rung] =
            [2, 5, 10][rung % 3] * 10u64.pow(rung as u32 / 3) * LOWEST_BYTES_PER_SECOND / 2;
        rung += 1;
    }
    rates
};

impl History {
    fn add(&mut self, now: u64, size: u32) {
        match self {
            Self::Once { time, size: first_size } => {
                let first =
                    costs(*first_size).map(|cost| [Debt { now: cost, deepest: cost }; RUNGS]);
                *self = Self::Often { last_time: *time, ladders: Box::new(first) };
                self.add(now, size);
            }
            Self::Often { last_time, ladders } => {
                let elapsed = now - std::mem::replace(last_time, now);
                for ((ladder, rates), cost) in ladders.iter_mut().zip(&RATES).zip(costs(size)) {
                    for (debt, rate) in ladder.iter_mut().zip(rates) {
                        debt.now = debt
                            .now
                            .saturating_sub(rate.saturating_mul(elapsed))
                            .saturating_add(cost);
                        debt.deepest = debt.deepest.max(debt.now);
                    }
                }
            }
        }
    }

    fn capacity_needed(&self, ladder: usize, rung: usize) -> u64 {
        let deepest = match self {
            Self::Once { size, .. } => costs(*size)[ladder],
            Self::Often { ladders, .. } => ladders[ladder][rung].deepest,
        };
        if deepest == u64::MAX { deepest } else { deepest.div_ceil(PARTS) }
    }
}

fn costs(size: u32) -> [u64; 2] {
    [PARTS, PARTS * u64::from(size)]
}

/// Takes the prefix lengths and the allow list from `policy`.
pub fn suggest(
    capture: Capture<impl Read>,
    policy: &Policy,
    max_sources: u32,
) -> Result<Suggestions> {
    let grouping = Grouping::of(policy);
    let mut histories: HashMap<Source, History> = HashMap::default();
    let mut busiest = BusiestSecond::default();
    let capture = capture.read(|time, frame| {
        let packet = frame.origin();
        let is_allowed = || {
            let length = if packet.family == Family::Ipv6 { 128 } else { 32 };
            let address = Prefix::from_key(packet.family, packet.source, length);
            address.is_some_and(|address| policy.listing_of(Side::Allow, address).is_some())
        };
        let is_limited = packet.kind == Kind::Ip && (policy.allow.is_empty() || !is_allowed());
        let Some(source) = grouping.source_of(&packet).filter(|_| is_limited) else {
            return Ok(());
        };
        busiest.add(time, packet.size);
        match histories.entry(source) {
            Entry::Occupied(mut history) => history.get_mut().add(time, packet.size),
            Entry::Vacant(vacant) => _ = vacant.insert(History::Once { time, size: packet.size }),
        }
        if histories.len() > max_sources as usize {
            bail!(Problem::new(
                format!("the capture has more than {max_sources} sources"),
                "raise --max-sources, which takes up to a kilobyte for each",
            ));
        }
        Ok(())
    })?;
    if histories.is_empty() {
        bail!(Problem::new(
            "the capture has no packets that a limit would apply to",
            "capture some normal incoming traffic: tcpdump -i IFACE -Q in -s 128 -w FILE",
        ));
    }
    let histories: Vec<_> = histories.into_values().collect();
    let wanted = (0..UNITS.len()).flat_map(|ladder| SHARES.map(|share| (ladder, share)));
    let suggestions = wanted
        .filter_map(|(ladder, share)| lowest_fit(&histories, ladder, share, policy))
        .collect();
    Ok(Suggestions { sources: histories.len(), busiest_second: busiest.most, suggestions, capture })
}

/// The lowest rate that needs no more than a second's worth of capacity. Lower rates always fit
/// too, given a capacity that swallows the whole capture, but that says nothing of tomorrow.
fn lowest_fit(
    histories: &[History],
    ladder: usize,
    share: usize,
    policy: &Policy,
) -> Option<Suggestion> {
    let spared = (histories.len() * share).div_ceil(1000);
    RATES[ladder].into_iter().enumerate().find_map(|(rung, per_second)| {
        let mut needs: Vec<_> =
            histories.iter().map(|history| history.capacity_needed(ladder, rung)).collect();
        let needed = *needs.select_nth_unstable(spared - 1).1;
        let capacity = (needed <= per_second).then(|| rounded_up(needed))?;
        let rate = spelled(UNITS[ladder], per_second);
        Some(Suggestion {
            percent: share as f64 / 10.0,
            unit: UNITS[ladder],
            flags: format!("--rate {rate} --capacity {capacity}{}", other_flags(policy)),
            rate,
            capacity,
            sources_limited: needs.iter().filter(|need| **need > capacity).count(),
        })
    })
}

/// To two significant digits.
fn rounded_up(amount: u64) -> u64 {
    amount.next_multiple_of(10u64.pow(amount.ilog10().saturating_sub(1)))
}

fn spelled(unit: Unit, per_second: u64) -> String {
    let (amount, name) =
        if unit == Unit::Bytes { (per_second * 8, "bit") } else { (per_second, "pps") };
    let thousands = amount.ilog10() / 3;
    format!("{}{}{name}", amount / 1000u64.pow(thousands), ["", "k", "M", "G"][thousands as usize])
}

/// The flags without which a suggestion would mean something else.
fn other_flags(policy: &Policy) -> String {
    let lengths = Grouping::of(policy).0.into_iter().zip(Grouping::of(&Policy::default()).0);
    let prefixes = lengths.zip([4, 6]).filter(|((given, default), _)| given != default);
    prefixes
        .map(|((given, _), version)| format!(" --ipv{version}-prefix {given}"))
        .chain(policy.allow.iter().map(|prefix| format!(" --allow {prefix}")))
        .collect()
}
