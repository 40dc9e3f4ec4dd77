//! A policy as `status --json` and `check --json` give it.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::policy::{Limit, List, Policy, Rule, written};

/// The keys of a `[[rule]]` that are not conditions.
const EFFECTS: [&str; 7] = ["name", "direction", "dry_run", "action", "max_delay", "ban", "limit"];

pub struct PolicyReport<'a>(pub &'a Policy);

impl Serialize for PolicyReport<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        policy_json(self.0).serialize(serializer)
    }
}

fn fields(object: Value) -> Map<String, Value> {
    if let Value::Object(fields) = object { fields } else { Map::new() }
}

fn policy_json(policy: &Policy) -> Value {
    let draft = policy.without_lists().into_draft();
    let rules = policy.rules.iter().zip(&draft.rules).map(|(rule, written)| {
        json!({
            "name": rule.name,
            "direction": rule.direction.unwrap_or_default(),
            "dry_run": rule.dry_run,
            "match": conditions_json(written),
            "drops_all": rule.drops_all(),
            "limits": rule.limits.iter().map(limit_json).collect::<Vec<_>>(),
        })
    });
    json!({
        "dry_run": policy.dry_run,
        "ipv4_prefix": policy.ipv4_prefix,
        "ipv6_prefix": policy.ipv6_prefix,
        "allow": policy.allow,
        "allow_replies": policy.allow_replies,
        "deny": policy.deny,
        "tunnels": policy.tunnels,
        "allow_files": lists_json(&policy.allow_files),
        "deny_files": lists_json(&policy.deny_files),
        "customers": policy.customers.as_ref().map(|list| {
            json!({ "path": list.path, "count": list.customers().count() })
        }),
        "network": policy.network.as_ref().map(|path| {
            json!({ "path": path, "count": policy.nodes().map_or(0, |network| network.nodes.len()) })
        }),
        "limits": policy.overall.iter().map(limit_json).collect::<Vec<_>>(),
        "rules": rules.collect::<Vec<_>>(),
    })
}

/// Under the file's own keys. A list holds only text, so that `53` and `60-70` have one type.
fn conditions_json(rule: &Rule<written::Limit>) -> Map<String, Value> {
    let mut conditions = fields(json!(rule));
    conditions.retain(|key, _| !EFFECTS.contains(&key.as_str()));
    let items = conditions.values_mut().filter_map(Value::as_array_mut).flatten();
    for number in items.filter(|item| item.is_number()) {
        *number = number.to_string().into();
    }
    conditions
}

fn limit_json(limit: &Limit) -> Value {
    json!({
        "per": limit.per,
        "rate": limit.rate.to_string(),
        "unit": limit.rate.unit,
        "per_second": limit.rate.per_second(),
        "capacity": limit.capacity(),
        "cost": limit.cost(),
        "meter": limit.meter.kind(),
        "scope": limit.scope(),
        "share": limit.share(),
        "action": limit.action,
        "max_delay_seconds": limit.max_delay().map(|most| most.as_secs_f64()),
    })
}

fn lists_json(lists: &[List]) -> Value {
    let list_json = |list: &List| {
        let mut object = json!({ "path": list.path, "prefixes": list.entries().len() });
        if !list.filter.is_empty() {
            object["where"] = json!(list.filter.fields);
        }
        object
    };
    lists.iter().map(list_json).collect()
}
