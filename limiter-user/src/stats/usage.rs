//! What each customer has used, and what is left of its plan.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use foldhash::HashMap;
use limiter_common::{
    layout::word::Word,
    meter::{account, bucket::accrued},
};

use super::BucketStatus;
use crate::{
    attachment::State,
    counters::Usage,
    plan::{account_plan, subscription},
    policy::{Customer, Limit, Per, Prefix, Quota, Rate},
};

impl Usage {
    /// In the order of the customers file.
    pub fn of_each(state: &State) -> Result<Vec<(Customer<'_>, Self)>> {
        if state.policy().customers.is_none() {
            return Ok(Vec::new());
        }
        let usage = state.usage()?;
        Ok(state
            .policy()
            .each_customer()
            .map(|customer| (customer, usage.of(customer.name)))
            .collect())
    }
}

/// A customer that sent or received something during a tick.
#[derive(Clone)]
pub struct ActiveCustomer {
    pub name: String,
    pub prefixes: Vec<Prefix>,
    pub down_plan: Rate,
    pub up_plan: Rate,
    /// The position of its node.
    pub parent: Option<u16>,
    pub recent: Usage,
}

/// Leads from an address to the name of its customer.
#[derive(Default)]
pub struct Names(BTreeMap<Prefix, String>);

impl Names {
    pub fn among(customers: &[ActiveCustomer]) -> Self {
        let each = customers
            .iter()
            .flat_map(|customer| customer.prefixes.iter().map(|own| (*own, customer.name.clone())));
        Self(each.collect())
    }

    pub fn of(&self, source: Prefix) -> Option<&str> {
        let mut around =
            (0..=source.length()).rev().filter_map(|length| Prefix::new(source.address(), length));
        around.find_map(|prefix| self.0.get(&prefix)).map(String::as_str)
    }
}

/// The last reading of each customer that has used anything.
#[derive(Default)]
pub(super) struct UsageTracker(HashMap<String, Usage>);

impl UsageTracker {
    pub fn update(&mut self, state: &State) -> Result<Vec<ActiveCustomer>> {
        let mut active = Vec::new();
        for (customer, usage) in Usage::of_each(state)? {
            let recent = usage.since(self.0.get(customer.name).copied().unwrap_or_default());
            if recent != Usage::default() {
                self.0.insert(customer.name.into(), usage);
                active.push(ActiveCustomer {
                    name: customer.name.into(),
                    prefixes: customer.prefixes().collect(),
                    down_plan: customer.down.clone(),
                    up_plan: customer.up.clone(),
                    parent: customer.parent.map(|(position, _)| position),
                    recent,
                });
            }
        }
        Ok(active)
    }
}

impl BucketStatus {
    /// A customer's bucket under `limit`, for a packet of `size` bytes.
    pub(super) fn of_account(
        bucket: &Word,
        limit: &Limit,
        rate: &Rate,
        size: u32,
        now: u64,
    ) -> Self {
        let customer = subscription(0, rate);
        let pace = customer.pace;
        let capacity = account_plan(limit).capacity(&customer);
        let balance = accrued(bucket.get(), account::clock(now), capacity);
        let time = |ticks: i64| Duration::from_nanos(ticks.max(0) as u64 >> account::TICK_BITS);
        let bytes = |ticks: i64| ticks as f64 / account::cost(1 << 8, pace) as f64 * 256.0;
        let needs = if limit.is_loose() { 1 } else { account::cost(size, pace).min(capacity) };
        let whole_bytes = bytes(capacity as i64).floor();
        Self {
            quota: Quota { rate: rate.clone(), capacity: whole_bytes as u64 },
            per: Per::Customer,
            is_fair: false,
            is_outer: false,
            shared_by: None,
            balance: bytes(balance).min(whole_bytes),
            wait: time(needs as i64 - balance),
            bends_in: Some(time(capacity as i64 - balance)).filter(|time| !time.is_zero()),
        }
    }
}
