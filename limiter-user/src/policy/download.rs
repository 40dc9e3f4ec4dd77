//! How fast a policy lets this host download, if replies are not spared.

use limiter_common::parse::ip::TCP;

use super::{Direction, Limit, Policy, Rule, Unit};

/// The size of a download's packets on Ethernet.
const PACKET_BYTES: f64 = 1500.0;

impl Policy {
    /// In bits a second, under the first rule that takes TCP from any server, if that holds it back.
    pub fn download_rate(&self) -> Option<f64> {
        let mut incoming = self.rules.iter().filter_map(|rule| rule.facing(Direction::Ingress));
        let rule = incoming.find(takes_any_download).unwrap_or_default();
        if rule.drops_all() {
            return Some(0.0);
        }
        rule.limits.iter().chain(&self.overall).filter_map(bits_per_second).min_by(f64::total_cmp)
    }
}

fn takes_any_download(rule: &Rule) -> bool {
    let others = Rule { protocol: None, established: None, ..rule.clone() };
    rule.matches_protocol(TCP) && rule.established != Some(false) && others.takes_everything()
}

fn bits_per_second(limit: &Limit) -> Option<f64> {
    let rate = limit.ceiling()?.rate;
    let bytes = if rate.unit == Unit::Bytes { 1.0 } else { PACKET_BYTES };
    Some(rate.per_second() / limit.cost() as f64 * bytes * 8.0)
}
