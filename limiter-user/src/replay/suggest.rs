//! Flags for a limit on each source, which a capture would have fitted.

use std::io::Read;

use anyhow::Result;
use serde::Serialize;

use super::{Capture, Summary, demand::Demand, survey::survey};
use crate::{
    policy::{DEFAULT_RULE, Per, Policy, Rule, Unit, written},
    stats::Traffic,
};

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

/// `policy` is what the other flags stand for.
pub fn suggest(
    capture: Capture<impl Read>,
    policy: &Policy,
    max_sources: u32,
) -> Result<Suggestions> {
    let survey = survey(capture, &with_a_limit_in_each_unit(policy)?, max_sources)?;
    let mut suggestions = Vec::new();
    let spares_replies = policy.allow_replies || survey.capture.downloads.packets > 0;
    let other_flags = other_flags(policy) + if spares_replies { " --allow-replies" } else { "" };
    for demand in survey.limits.iter().map(|limit| &limit.demand) {
        let Demand::Rate(ladder, _) = demand else { continue };
        suggestions.extend(demand.fits().map(|fit| {
            let rate = ladder.spelled(fit.rate);
            Suggestion {
                percent: fit.percent,
                unit: ladder.unit(),
                flags: format!("--rate {rate} --capacity {}{other_flags}", fit.capacity),
                rate,
                capacity: fit.capacity,
                sources_limited: fit.buckets_limited,
            }
        }));
    }
    Ok(Suggestions {
        sources: survey.limits.first().map_or(0, |limit| limit.demand.buckets()),
        busiest_second: survey.busiest_second,
        suggestions,
        capture: survey.capture,
    })
}

fn with_a_limit_in_each_unit(policy: &Policy) -> Result<Policy> {
    let mut draft = policy.clone().into_draft();
    let mut rule = Rule { name: DEFAULT_RULE.into(), ..Rule::default() };
    for rate in ["1pps", "1mbit"] {
        rule.limits.push(written::Limit::new(rate.parse()?, Per::Source));
    }
    draft.rules = vec![rule];
    Ok(draft.check().map_err(|invalid| invalid.problem)?)
}

/// The flags without which a suggestion would mean something else.
fn other_flags(policy: &Policy) -> String {
    let [given, default] =
        [policy, &Policy::default()].map(|policy| policy.prefix_lengths(Per::Source));
    let mut flags = Vec::new();
    for ((given, default), version) in given.into_iter().zip(default).zip([4, 6]) {
        flags.extend((given != default).then(|| format!(" --ipv{version}-prefix {given}")));
    }
    flags.extend(policy.allow.iter().map(|prefix| format!(" --allow {prefix}")));
    flags.concat()
}
