//! The limits on packets that lack what a rule looks at, such as a stray fragment's ports.
//!
//! Such a packet must not escape the rule, nor spend the tokens of packets that do match it. So it
//! gets buckets of its own, as strict as the strictest that it might have met.

use crate::policy::{
    Capacity, Direction, Limit, Per, Policy, Quota, Rule, Scope, Share, Unit, written,
};

/// For each source, where a rule drops all that it matches.
const UNDER_DROP_RULES: &str = "100pps";

/// To compare rates in bytes with rates in packets.
const FRAGMENT_BYTES: f64 = 1500.0;

/// For each source one in packets and one in bytes, and one that is shared, at most. None, if no rule
/// can be escaped this way.
pub(super) fn limits(policy: &Policy, way: Direction) -> Vec<Limit> {
    let rules: Vec<_> =
        policy.rules.iter().filter_map(|rule| rule.facing(way)).filter(Rule::restricts).collect();
    // An IPv6 fragment does not even say what its protocol is.
    if !rules.iter().any(|rule| rule.protocol.is_some() || rule.looks_past_the_ip_header()) {
        return Vec::new();
    }
    // Of every rule, or being unreadable would be a way out of the stricter ones further down.
    let mut copies: Vec<_> = rules.iter().flat_map(|rule| &rule.limits).filter_map(copy).collect();
    if rules.iter().any(Rule::drops_all) {
        let rate = UNDER_DROP_RULES.parse().expect("a valid rate");
        copies.push(on_this_node(written::Limit::new(rate, Per::Source)));
    }
    let kind = |limit: &Limit| (!limit.per.is_shared()).then_some(limit.rate.unit);
    let strictest = |wanted| {
        let alike = copies.iter().filter(|limit| kind(limit) == wanted);
        alike.min_by(|a, b| packets_per_second(a).total_cmp(&packets_per_second(b))).cloned()
    };
    [Some(Unit::Tokens), Some(Unit::Bytes), None].into_iter().filter_map(strictest).collect()
}

/// A token bucket that drops what `limit` would drop or slow.
fn copy(limit: &Limit) -> Option<Limit> {
    let Quota { rate, capacity } = limit.ceiling()?;
    // Without ports, there is no telling its flow.
    // And a customer's account has room for one bucket.
    let per = if matches!(limit.per, Per::Flow | Per::Customer) { Per::Source } else { limit.per };
    Some(on_this_node(written::Limit {
        capacity: Some(Capacity { amount: capacity, unit: None }),
        cost: Some(limit.cost()),
        share: Some(Share::FirstCome),
        ..written::Limit::new(rate, per)
    }))
}

/// These limits protect the host itself, so a cluster does not share them.
fn on_this_node(limit: written::Limit) -> Limit {
    let limit = written::Limit { scope: Some(Scope::Node), ..limit };
    limit.resolve(&Rule::default()).expect("a token bucket needs only a rate")
}

fn packets_per_second(limit: &Limit) -> f64 {
    let cost = if limit.rate.unit == Unit::Bytes { FRAGMENT_BYTES } else { limit.cost() as f64 };
    limit.rate.per_second() / cost
}
