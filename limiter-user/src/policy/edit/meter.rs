//! The flags that describe one limit.

use clap::Args;

use super::select::{DraftRule, limit_per};
use crate::{
    policy::{Action, Capacity, Conformance, MeterKind, Per, Period, Rate, Scope},
    problem::Problem,
};

#[derive(Args, Clone, Default, PartialEq)]
pub struct MeterFlags {
    /// What each source may send: 1000pps, 10mbit
    ///
    /// Other spellings are 100/min, 5/10s and 5MB/s.
    #[arg(long, allow_hyphen_values = true)]
    pub rate: Option<Rate>,
    /// The largest burst: 200, 64KiB
    ///
    /// In tokens or bytes, as the rate is. Also spelled --burst. [default: derived from the rate]
    #[arg(long, alias = "burst", value_name = "N", allow_hyphen_values = true)]
    pub capacity: Option<Capacity>,
    /// The tokens that one packet costs [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = cost, hide_short_help = true)]
    pub cost: Option<u64>,
    /// What is done with the excess: drop, delay, pass, ecn or dscp:NAME [default: drop]
    #[arg(long, alias = "red", hide_short_help = true)]
    pub(super) action: Option<Action>,
    /// For --action delay: drop what would wait longer than this [default: 50ms]
    #[arg(long, value_name = "TIME", hide_short_help = true)]
    max_delay: Option<Period>,
    /// How traffic is measured [default: token-bucket]
    #[arg(long, ignore_case = true, help_heading = METERS, hide_short_help = true)]
    meter: Option<MeterKind>,
    /// For token-bucket [default: strict]
    #[arg(long, ignore_case = true, help_heading = METERS, hide_short_help = true)]
    conformance: Option<Conformance>,
    /// For srtcm: the burst that is yellow [default: the capacity]
    #[arg(long, value_name = "N", help_heading = METERS, hide_short_help = true)]
    excess_capacity: Option<Capacity>,
    /// For trtcm: the rate above which traffic is red
    #[arg(long, value_name = "RATE", help_heading = METERS, hide_short_help = true)]
    peak_rate: Option<Rate>,
    /// For trtcm: the burst at the peak rate [default: derived from it]
    #[arg(long, value_name = "N", help_heading = METERS, hide_short_help = true)]
    peak_capacity: Option<Capacity>,
    /// For srtcm and trtcm: the action for green packets [default: pass]
    #[arg(long, value_name = "ACTION", help_heading = METERS, hide_short_help = true)]
    green: Option<Action>,
    /// The action for yellow packets; red ones get --action [default: pass]
    #[arg(long, value_name = "ACTION", help_heading = METERS, hide_short_help = true)]
    yellow: Option<Action>,
    /// For token-bucket: whether a cluster shares the limit per source [default: cluster]
    #[arg(long, ignore_case = true, help_heading = METERS, hide_short_help = true)]
    scope: Option<Scope>,
}

pub(super) const METERS: &str = "Meters";

impl MeterFlags {
    pub(super) fn apply(&self, rule: &mut DraftRule) -> Result<(), Problem> {
        if let Some(action) = self.action {
            rule.action = Some(action);
            rule.limits.iter_mut().for_each(|limit| limit.action = None);
        }
        if self.max_delay.is_some() || self.action.is_some_and(|action| action != Action::Delay) {
            rule.max_delay = self.max_delay;
            rule.limits.iter_mut().for_each(|limit| limit.max_delay = None);
        }
        if *self == (Self { action: self.action, max_delay: self.max_delay, ..Self::default() }) {
            return Ok(());
        }
        let limit = limit_per(rule, Per::Source, self.rate.as_ref())?;
        limit.meter = self.meter.or(limit.meter);
        limit.shed_unused();
        limit.capacity = self.capacity.or(limit.capacity);
        limit.cost = self.cost.or(limit.cost);
        limit.conformance = self.conformance.or(limit.conformance);
        limit.excess_capacity = self.excess_capacity.or(limit.excess_capacity);
        limit.peak_rate = self.peak_rate.clone().or(limit.peak_rate.take());
        limit.peak_capacity = self.peak_capacity.or(limit.peak_capacity);
        limit.green = self.green.or(limit.green);
        limit.yellow = self.yellow.or(limit.yellow);
        limit.scope = self.scope.or(limit.scope);
        Ok(())
    }
}

pub fn cost(text: &str) -> Result<u64, Problem> {
    text.parse().map_err(|_| {
        Problem::new(
            format!("the cost {text:?} is not a whole number of tokens"),
            "choose a cost of at least 1",
        )
    })
}
