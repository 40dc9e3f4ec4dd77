//! How fast a policy lets this host download, if replies are not spared.

use limiter_common::parse::connection::TCP;

use super::{Action, Direction, Limit, Policy, Rule, Unit};

/// The size of a download's packets on Ethernet.
const PACKET_BYTES: f64 = 1500.0;

impl Policy {
    /// In bits a second, under the first rule that takes TCP from any server, if that holds it back.
    pub fn download_rate(&self) -> Option<f64> {
        let mut incoming = self.rules.iter().filter_map(|rule| rule.facing(Direction::Ingress));
        let rule = incoming.find(takes_any_download)?;
        rule.limits.iter().filter_map(bits_per_second).min_by(f64::total_cmp)
    }
}

fn takes_any_download(rule: &Rule) -> bool {
    let names_an_end = rule.from.is_some()
        || rule.to.is_some()
        || rule.source_port.is_some()
        || rule.port.is_some();
    rule.matches_protocol(TCP) && !rule.syn && !names_an_end
}

fn bits_per_second(limit: &Limit) -> Option<f64> {
    let slows = |action| matches!(action, Action::Drop | Action::Delay | Action::Ecn);
    let rate = match limit.actions().map(slows) {
        [_, true, _] => limit.quota().rate,
        [.., true] => limit.outer_quota().unwrap_or_else(|| limit.quota()).rate,
        _ => return None,
    };
    let bytes = if rate.unit == Unit::Bytes { 1.0 } else { PACKET_BYTES };
    Some(rate.per_second() / limit.cost() as f64 * bytes * 8.0)
}
