//! Finds the parts of the traffic that are far above their usual rate, and are no transfer.

use std::collections::BTreeMap;

use limiter_common::{
    layout::survey::{PartRates, Sample},
    survey::{
        part::{Kind, Part},
        rates::{FAR_ABOVE, LEAST_SURGE, PERIOD_BITS, STILL_ABOVE},
    },
};

use crate::{
    plan::View,
    stats::survey::{Samples, Stream, per_second},
};

/// Fewer than this can be chance, as each may stand for thousands of packets.
const LEAST_SAMPLES: usize = 8;

/// For so long after the survey began, what has been there from the start is judged by its looks.
const PROBATION: u64 = 600_000_000_000;

/// The sources that a download or a backup has at most: over TCP, and over anything else.
const MOST_TCP_PEERS: usize = 64;
const MOST_OTHER_PEERS: usize = 8;

const BULK_BITS: f64 = 8.0 * 1000.0;

/// Below this many [repeats](Samples::repeats), most sources send one packet. No real crowd is
/// below the second.
pub const FORGED: f64 = 1.0;
const PLAINLY_FORGED: f64 = 0.25;

pub struct Surge {
    pub stream: Stream,
    pub samples: Samples,
    /// Packets a second.
    pub usual: f64,
    pub taken_for_usual: f64,
    pub began_at: Option<u64>,
}

pub fn surges(view: View, samples: &Samples, now: u64) -> Vec<Surge> {
    let Some(survey) = view.survey.map(|survey| survey.state) else { return Vec::new() };
    let judge = Judge {
        is_new: survey.is_new_in(now >> PERIOD_BITS),
        is_on_probation: now < survey.began_at.get() + PROBATION,
    };
    let mut found = BTreeMap::<Stream, Surge>::new();
    let mut add = |stream, samples: Samples, rates: &PartRates| {
        let empty = Samples { all: Vec::new(), ..samples };
        let new =
            Surge { stream, samples: empty, usual: 0.0, taken_for_usual: 0.0, began_at: None };
        let surge = found.entry(stream).or_insert(new);
        surge.samples.all.extend(samples.all);
        match judge.is_unproven(rates) && rates.surge_since.get() == 0 {
            true => surge.taken_for_usual += per_second(rates.usual()),
            false => surge.usual += per_second(rates.usual()),
        }
        let since = Some(rates.surge_since.get()).filter(|since| *since != 0);
        surge.began_at = surge.began_at.into_iter().chain(since).min();
    };
    let unasked = samples.incoming().only(|sample| !sample.is(Sample::REPLY));
    let mut rest = Samples { all: Vec::new(), ..unasked };
    let mut explained = Vec::new();
    for (part, samples) in unasked.by(Part::of) {
        let rates = &survey.parts[part.place(view.environment.secret[4])];
        if judge.is_surge(&samples, rates, true) {
            explained.push(part.place_of_whole());
            add(part.into(), samples, rates);
        } else {
            rest.all.extend(samples.all);
        }
    }
    // A flood on many ports is small on each.
    for (place, samples) in rest.by(|sample| Part::of(sample).place_of_whole()) {
        let rates = &survey.parts[place];
        if judge.is_surge(&samples, rates, !explained.contains(&place)) {
            let kind = Part::of(&samples.all[0]).kind;
            add(Stream { kind, port: None, is_source_port: false }, samples, rates);
        }
    }
    found.into_values().filter(|surge| !is_transfer(surge)).collect()
}

struct Judge {
    is_new: bool,
    is_on_probation: bool,
}

impl Judge {
    fn is_unproven(&self, rates: &PartRates) -> bool {
        self.is_new || (self.is_on_probation && rates.is_unproven.get() != 0)
    }

    /// `are_all` says that the rates are of no other samples.
    fn is_surge(&self, samples: &Samples, rates: &PartRates, are_all: bool) -> bool {
        let rate = samples.rates();
        let usual = per_second(rates.usual());
        let least = LEAST_SURGE as f64;
        if samples.all.len() < LEAST_SAMPLES || rate.packets < least / 2.0 {
            return false;
        }
        if are_all && rates.surge_since.get() != 0 {
            return rate.packets >= STILL_ABOVE as f64 * usual;
        }
        let looks_like_one = || {
            samples.passed().packets() * FAR_ABOVE <= samples.packets()
                || (samples.all.len() >= 20 * LEAST_SAMPLES && samples.repeats() < PLAINLY_FORGED)
        };
        let is_far_above = !self.is_new && rate.packets >= FAR_ABOVE as f64 * usual;
        rate.packets >= least && (is_far_above || (self.is_unproven(rates) && looks_like_one()))
    }
}

/// A download or a backup: much from few, most of which passes.
fn is_transfer(Surge { stream, samples, .. }: &Surge) -> bool {
    let rates = samples.rates();
    let first = Part::of(&samples.all[0]);
    if samples.share(|sample| sample.is(Sample::DROPPED)) >= 0.5
        || (stream.port.is_some() && first.may_be_reflected())
    {
        return false;
    }
    let mut by_source: Vec<_> = samples.by_source().values().map(Samples::packets).collect();
    by_source.sort_unstable_by(|a, b| b.cmp(a));
    let is_from = |peers| by_source.iter().take(peers).sum::<u64>() * 10 >= samples.packets() * 9;
    let is_bulk = rates.bits >= BULK_BITS * rates.packets;
    match stream.kind {
        Kind::Tcp => samples.repeats() >= FORGED && (is_bulk || is_from(MOST_TCP_PEERS)),
        Kind::Udp | Kind::OtherIp | Kind::Unreadable => {
            is_from(MOST_OTHER_PEERS)
                && (is_bulk || samples.share(|sample| sample.is(Sample::KNOWN)) > 0.5)
        }
        Kind::Syn | Kind::SynAck | Kind::Icmp | Kind::NotIp => false,
    }
}
