//! Lays out the customers' prefixes and plans for the data path.

use std::{cmp::Reverse, collections::BTreeMap};

use limiter_common::layout::{
    customers::{AccountPlan, CustomerTables, MAX_PROBES, PrefixTable, Subscription, account_of},
    key::{Address, Family},
};

use super::{Plan, queue::pace_of};
use crate::policy::{Direction, Limit, Policy, Prefix, Rate};

pub fn account_plan(limit: &Limit) -> AccountPlan {
    let (depth, least_bytes) = limit.capacity_of_plans();
    AccountPlan {
        depth: depth.as_nanos() as u64,
        least_bytes,
        most_pace: (1 << 63) / least_bytes.max(1),
    }
}

pub fn subscription(account: u32, plan: &Rate) -> Subscription {
    if plan.is_zero() {
        return Subscription { pace: Subscription::SUSPENDED, account, period: 0 };
    }
    let period = plan.long_period().map_or(0, |period| period.as_secs());
    let period = period.min(Subscription::LONGEST_PERIOD.into()) as u32;
    Subscription { pace: pace_of(plan).min(Subscription::SUSPENDED - 1), account, period }
}

struct Holding {
    prefix: Prefix,
    customer: Subscription,
}

impl Plan {
    /// `numbers` has each customer's own, in the order of their file, and then that of the unlisted.
    pub fn add_customers(&mut self, policy: &Policy, numbers: &[u32], way: Direction) {
        let each = policy.each_customer().zip(numbers).flat_map(|(customer, number)| {
            let terms = subscription(account_of(*number, !way.is_ingress()), customer.rate(way));
            customer.prefixes().map(move |prefix| Holding { prefix, customer: terms })
        });
        let (ipv4, ipv6): (Vec<_>, Vec<_>) =
            each.partition(|holding| holding.prefix.family() == Family::Ipv4);
        let paces = ipv4.iter().chain(&ipv6).map(|holding| holding.customer.pace);
        let Some((slowest, unlisted)) = paces.max().zip(numbers.last()) else { return };
        let account = account_of(*unlisted, !way.is_ingress());
        // With no limit per customer, a plan is only a weight.
        let unlisted = match policy.limit_per_customer(way) {
            Some(limit) => subscription(account, &limit.rate),
            None => {
                Subscription { pace: slowest.min(Subscription::SUSPENDED - 1), account, period: 0 }
            }
        };
        let families = [(ipv4, PrefixTable::IPV4_ENTRIES), (ipv6, PrefixTable::IPV6_ENTRIES)];
        self.settings.customers = CustomerTables {
            families: families.map(|(holdings, stride)| self.append(&holdings, stride as usize)),
            unlisted_terms: unlisted.terms(),
            unlisted_account: account,
            ..CustomerTables::default()
        };
        self.add_network(policy, numbers, way);
        self.highest_customer = numbers.iter().copied().max();
    }

    fn append(&mut self, holdings: &[Holding], stride: usize) -> PrefixTable {
        let (entries, mut counts) = (&mut self.lookup_tables, BTreeMap::<u8, usize>::new());
        holdings
            .iter()
            .for_each(|holding| *counts.entry(holding.prefix.length()).or_default() += 1);
        let mut lengths = Vec::from_iter(counts);
        let mut prefixes = Vec::from_iter(holdings.iter().map(|holding| holding.prefix));
        prefixes.sort_unstable();
        // The longest has to win. Where no two overlap, the commonest ends the search soonest.
        match prefixes.windows(2).any(|pair| pair[0].contains(pair[1])) {
            true => lengths.reverse(),
            false => lengths.sort_by_key(|(_, count)| Reverse(*count)),
        }
        let masks = entries.len() as u32;
        entries.extend(lengths.iter().flat_map(|(length, _)| halves(Address::mask(*length))));
        // So that no place lies across two cache lines.
        entries.resize(entries.len().next_multiple_of(stride), 0);
        let mut table = PrefixTable {
            masks,
            mask_count: lengths.len() as u32,
            places: entries.len() as u32,
            place_count: 2 * holdings.len() as u32,
        };
        loop {
            match hashed(holdings, &table, stride, self.settings.secret[0]) {
                Some(places) => break entries.extend(places),
                None => table.place_count += table.place_count / 4,
            }
        }
        table
    }
}

/// Nothing, if some prefix would be too far from its home. They go in the order of their homes, which
/// keeps the furthest as near as it can be.
fn hashed(
    holdings: &[Holding],
    table: &PrefixTable,
    stride: usize,
    secret: u64,
) -> Option<Vec<u64>> {
    let mut by_home: Vec<_> = holdings
        .iter()
        .map(|holding| (table.home(holding.prefix.first().into(), secret), holding))
        .collect();
    by_home.sort_unstable_by_key(|(home, _)| *home);
    let mut places = vec![0; (table.place_count + MAX_PROBES) as usize * stride];
    let mut next = 0;
    for (home, Holding { prefix, customer }) in by_home {
        let place = Some(home.max(next)).filter(|place| place - home < MAX_PROBES)?;
        let [high, low] = halves(prefix.first().into());
        let words = [high >> 32 << 32 | u64::from(customer.account), customer.terms(), high, low];
        places[place as usize * stride..][..stride].copy_from_slice(&words[..stride]);
        next = place + 1;
    }
    Some(places)
}

fn halves(Address { high, low }: Address) -> [u64; 2] {
    [high, low]
}
