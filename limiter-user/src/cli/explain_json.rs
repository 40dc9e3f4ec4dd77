//! What `explain --json` gives. Every field is there for every verdict.

use std::net::IpAddr;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    attachment::Attachment,
    kernel::now,
    policy::{Limit, Listing, Per, Rate, Side},
    stats::{BanReport, Explanation, Lately, RuleStatus, Verdict},
};

pub fn of(Attachment { interface, state, .. }: &Attachment, address: IpAddr) -> Result<Value> {
    let lately = Lately::observe(state, address)?;
    let explanation = Explanation::of(state, address, now())?;
    let (entry, ban, rules) = match &explanation {
        Explanation::Listed(listing) => (Some(entry_json(listing)), None, &[][..]),
        Explanation::Banned(ban) => (None, Some(ban.clone()), &[][..]),
        Explanation::PartlyBanned(bans, rules) => {
            (None, Some(BanReport { also: bans[1..].to_vec(), ..bans[0].clone() }), &rules[..])
        }
        Explanation::Rules(rules) => (None, None, &rules[..]),
    };
    let (verdict, limit) = match (&explanation, Verdict::of(rules, &lately)) {
        (Explanation::Listed(listing), _) if listing.side == Side::Allow => ("allowed", None),
        (Explanation::Listed(_), _) => ("denied", None),
        (Explanation::Banned(_) | Explanation::PartlyBanned(..), _) => ("banned", None),
        (_, Verdict::Dropped(_)) => ("dropped_by_rule", None),
        (_, Verdict::OverItsOwn(status, bucket)) => {
            ("over_limit", Some(limit_json(status, bucket.per, &bucket.quota.rate)))
        }
        (_, Verdict::OverAnother(status, Limit { per, rate, .. })) => {
            let verdict = if per.is_shared() { "shared_limit_drained" } else { "over_limit" };
            (verdict, Some(limit_json(status, *per, rate)))
        }
        (_, Verdict::Drained(status, bucket, _)) => {
            ("shared_limit_drained", Some(limit_json(status, bucket.per, &bucket.quota.rate)))
        }
        _ if rules.iter().all(|status| status.limits.is_empty() || status.rule.dry_run) => {
            ("unlimited", None)
        }
        _ => ("within_limits", None),
    };
    let fair = rules.iter().find(|status| status.buckets.iter().any(|bucket| bucket.is_fair));
    let known_ttls = fair
        .or(rules.first())
        .map(|status| state.view().known_ttls(address.into(), status.direction));
    let counts = lately.so_far.map(|reading| reading.counts).unwrap_or_default();
    let customer = state.policy().customer_of(address.into()).zip(lately.usage);
    Ok(json!({
        "interface": interface.name,
        "address": address,
        "dry_run": state.policy().dry_run,
        "verdict": verdict,
        "customer": customer.map(|(customer, usage)| super::usage::as_json(&customer, usage)),
        "service": lately.service,
        "entry": entry,
        "ban": ban,
        "limit": limit,
        "rules": rules.iter().map(rule_json).collect::<Vec<_>>(),
        "known_ttls": known_ttls,
        "passed": counts.passed,
        "dropped": counts.dropped,
        "blameless_packets": lately.so_far.map_or(0, |reading| reading.blameless_packets),
    }))
}

fn entry_json(Listing { prefix, origin, .. }: &Listing) -> Value {
    let (file, line) = origin.map(|(list, line)| (&list.path, line)).unzip();
    json!({ "prefix": prefix, "file": file, "line": line })
}

fn limit_json(status: &RuleStatus, per: Per, rate: &Rate) -> Value {
    json!({
        "rule": status.rule.name,
        "direction": status.direction,
        "per": per,
        "rate": rate.to_string(),
    })
}

fn rule_json(status: &RuleStatus) -> Value {
    let drops_all = status.rule.drops_all();
    let buckets = status.buckets.iter().map(|bucket| {
        json!({
            "per": bucket.per,
            "prefix": bucket.shared_by,
            "rate": bucket.quota.rate.to_string(),
            "unit": bucket.quota.rate.unit,
            "capacity": bucket.quota.capacity,
            "balance": bucket.balance,
        })
    });
    json!({
        "name": status.rule.name,
        "direction": status.direction,
        "dry_run": status.rule.dry_run,
        "drops_all": drops_all,
        "wait_seconds": (!drops_all).then(|| status.wait().as_secs_f64()),
        "buckets": buckets.collect::<Vec<_>>(),
    })
}
