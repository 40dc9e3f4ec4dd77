//! The rules that the data path runs, limiter's own included, and the buckets of each.

use limiter_common::layout::{counters::Reason, plan::KeyedBy};

use super::{RuleId, RuleKind, unreadable};
use crate::policy::{
    Action, Ban, Capacity, Direction, Limit, Per, Policy, Quota, Rule, Scope, Share, written,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Limit,
    /// The second bucket of a three-colour meter.
    Outer,
    /// Admits everything, so that a rule with only shared limits still counts by source.
    CountOnly,
    /// Admits nothing.
    Block,
}

/// One bucket of a rule.
pub struct Layer {
    pub limit: Limit,
    /// This bucket's own rate and capacity. Those of an outer bucket are not the limit's.
    pub quota: Quota,
    pub purpose: Purpose,
    /// Its position among the buckets of the limits at the top, which all rules of a direction share.
    pub overall: Option<usize>,
    pub drop_reason: Reason,
    pub keyed_by: KeyedBy,
    /// Of IPv4, IPv6 and link-local IPv6.
    pub prefix_lengths: [u8; 3],
}

pub struct LayeredRule {
    pub id: RuleId,
    /// The finest first, so that an offender is refused before it touches what it shares.
    pub layers: Vec<Layer>,
    pub pass_reason: Reason,
    /// By itself, or with the whole policy.
    pub dry_run: bool,
    /// By itself, so that it decides no packet.
    pub is_dry: bool,
    pub ban: Option<Ban>,
    pub spares_upkeep: bool,
    /// It takes no packet of an established connection.
    pub is_for_strays: bool,
}

impl LayeredRule {
    /// A ban needs to know them too, or anyone could earn one in another's name.
    pub fn knows_sources(&self) -> bool {
        self.ban.is_some() || self.layers.iter().any(|layer| layer.limit.is_fair())
    }

    /// Every rule that passes incoming packets does, so that a total can serve them from its start.
    pub fn learns(&self) -> bool {
        let is_for_clients = matches!(self.id.kind, RuleKind::Named(_) | RuleKind::Unmatched);
        let passes_any = !self.is_dry && self.pass_reason != Reason::DropRule;
        self.knows_sources() || (is_for_clients && passes_any && self.id.direction.is_ingress())
    }

    /// A dry run counts delays and makes none.
    pub fn queues(&self) -> bool {
        !self.dry_run && self.layers.iter().any(|layer| layer.limit.max_delay().is_some())
    }
}

/// For each direction in use: limiter's own, then the policy's.
pub fn layered_rules(policy: &Policy) -> Vec<LayeredRule> {
    let builtin = |kind, layers| LayeredRule {
        spares_upkeep: kind == RuleKind::Denied && policy.denies_any(),
        id: RuleId { direction: Direction::Ingress, kind },
        layers,
        pass_reason: Reason::Control,
        dry_run: policy.dry_run,
        is_dry: false,
        ban: None,
        is_for_strays: false,
    };
    let blocking = |reason| vec![per_source(policy, Purpose::Block, reason)];
    let mut rules = vec![
        builtin(RuleKind::Control, vec![for_the_link(Per::Source, "1000pps", 1000)]),
        builtin(RuleKind::Denied, blocking(Reason::Denied)),
        builtin(RuleKind::Banned, blocking(Reason::Banned)),
    ];
    let facing = |way| {
        policy.rules.iter().filter_map(move |rule| Some(layered(policy, &rule.facing(way)?, way)))
    };
    rules.extend(facing(Direction::Ingress));
    // The host's own control traffic needs no budget.
    let id = RuleId { direction: Direction::Egress, kind: RuleKind::Control };
    let mut way_out = Some(LayeredRule { id, ..builtin(RuleKind::Control, Vec::new()) });
    if facing(Direction::Egress).next().is_some() {
        rules.extend(way_out.take());
        rules.extend(facing(Direction::Egress));
    }
    let is_enforced = |way: &Direction| way.is_ingress() || facing(*way).any(|rule| !rule.is_dry);
    let ways = Direction::WAYS.into_iter().filter(is_enforced);
    for way in ways {
        rules.extend(for_the_unreadable(policy, way));
        rules.extend(for_the_unmatched(policy, way));
    }
    // These are last, as a registry from an earlier release lacks them. The first counts downloads.
    rules.extend(way_out.filter(|_| policy.customers.is_some()));
    if rules.iter().any(|rule| rule.spares_upkeep && rule.id.direction.is_ingress()) {
        let layers = [(Per::Source, "20pps", 50), (Per::All, "200pps", 200)];
        let layers = layers.map(|(per, rate, capacity)| for_the_link(per, rate, capacity));
        rules.push(builtin(RuleKind::Upkeep, layers.into()));
    }
    rules
}

fn for_the_link(per: Per, rate: &str, capacity: u64) -> Layer {
    let limit = fixed_limit(per, rate, capacity);
    Layer {
        quota: limit.quota(),
        limit,
        purpose: Purpose::Limit,
        overall: None,
        drop_reason: Reason::ControlLimit,
        keyed_by: KeyedBy::Source,
        prefix_lengths: if per == Per::All { [0; 3] } else { [32, 128, 128] },
    }
}

fn for_the_unreadable(policy: &Policy, way: Direction) -> Option<LayeredRule> {
    let limits = Some(unreadable::limits(policy, way)).filter(|limits| !limits.is_empty())?;
    let mut rule = layered(policy, &Rule { limits, ..Rule::default() }, way);
    rule.id.kind = RuleKind::Unreadable;
    for own in rule
        .layers
        .iter_mut()
        .filter(|layer| layer.overall.is_none() && !layer.limit.per.is_shared())
    {
        own.drop_reason = Reason::UnreadableLimit;
    }
    Some(rule)
}

fn for_the_unmatched(policy: &Policy, way: Direction) -> Option<LayeredRule> {
    let id = RuleId { direction: way, kind: RuleKind::Unmatched };
    (!policy.overall.is_empty())
        .then(|| LayeredRule { id, ..layered(policy, &Rule::default(), way) })
}

/// One for each limit, and two for a meter of three colours.
fn layers_of(policy: &Policy, limits: &[Limit], is_outgoing_only: bool) -> Vec<Layer> {
    let layer = |limit: &Limit, quota, purpose| Layer {
        limit: limit.clone(),
        quota,
        purpose,
        overall: None,
        drop_reason: match limit.per {
            // The data path has another reason for a customer.
            Per::Source | Per::Customer => Reason::SourceLimit,
            Per::Flow => Reason::FlowLimit,
            Per::Subnet => Reason::SubnetLimit,
            Per::Destination => Reason::DestinationLimit,
            Per::All => Reason::TotalLimit,
        },
        keyed_by: match limit.per {
            Per::Flow => KeyedBy::Flow,
            Per::Customer => KeyedBy::Customer,
            // The data path reads outgoing packets in a mirror, and such a rule is not written in one.
            Per::Destination if !is_outgoing_only => KeyedBy::Destination,
            _ => KeyedBy::Source,
        },
        prefix_lengths: policy.key_lengths(limit.per),
    };
    let mut layers = Vec::new();
    for limit in limits {
        layers.push(layer(limit, limit.quota(), Purpose::Limit));
        layers.extend(limit.outer_quota().map(|quota| layer(limit, quota, Purpose::Outer)));
    }
    layers
}

fn layered(policy: &Policy, rule: &Rule, way: Direction) -> LayeredRule {
    // Who is known decides the verdicts of other rules, so a dry one must have no say in it.
    let own = |limit: &Limit| if rule.dry_run { limit.first_come() } else { limit.clone() };
    let limits = Vec::from_iter(rule.limits.iter().map(own));
    let mut layers = layers_of(policy, &limits, rule.direction == Some(Direction::Egress));
    let overall = layers_of(policy, policy.limits_over(rule), false).into_iter().enumerate();
    layers.extend(overall.map(|(position, layer)| Layer { overall: Some(position), ..layer }));
    layers.sort_by_key(|layer| layer.limit.per.order());
    // The first slot counts all that its source passed, and a cluster takes that count for what the
    // bucket was charged. Excess that passes is not charged, so then another slot has to count it.
    let passes_uncharged = |limit: &Limit| {
        limit.scope() == Scope::Cluster && matches!(limit.action, Action::Pass | Action::Dscp(_))
    };
    // A customer's account counts for it, and spares it a slot. But sources become known by their slots.
    let knows_sources = layers.iter().any(|layer| layer.limit.is_fair());
    let counts_for_itself =
        |limit: &Limit| limit.per == Per::Source || (limit.per == Per::Customer && !knows_sources);
    if layers.first().is_some_and(|first| {
        !counts_for_itself(&first.limit)
            || first.overall.is_some()
            || passes_uncharged(&first.limit)
    }) {
        layers.insert(0, per_source(policy, Purpose::CountOnly, Reason::SourceLimit));
    }
    let dry_run = policy.dry_run || rule.dry_run;
    // A ban would drop packets, which a dry run never does.
    let ban = rule.ban.filter(|_| !dry_run);
    let pass_reason = match layers.is_empty() {
        _ if rule.drops_all() => Reason::DropRule,
        true => Reason::Unlimited,
        false => Reason::WithinLimit,
    };
    LayeredRule {
        id: RuleId::named(way, &rule.name),
        layers,
        pass_reason,
        dry_run,
        is_dry: rule.dry_run,
        ban,
        spares_upkeep: rule.spares_upkeep(),
        is_for_strays: rule.established == Some(false),
    }
}

/// A slot for each source. Its clock only tells eviction how long the source has been idle.
fn per_source(policy: &Policy, purpose: Purpose, drop_reason: Reason) -> Layer {
    let limit = fixed_limit(Per::Source, "1/s", 1);
    Layer {
        quota: limit.quota(),
        limit,
        purpose,
        overall: None,
        drop_reason,
        keyed_by: KeyedBy::Source,
        prefix_lengths: policy.key_lengths(Per::Source),
    }
}

/// A token bucket that no cluster shares.
fn fixed_limit(per: Per, rate: &str, capacity: u64) -> Limit {
    let written = written::Limit {
        capacity: Some(Capacity { amount: capacity, unit: None }),
        scope: Some(Scope::Node),
        share: per.is_shared().then_some(Share::FirstCome),
        ..written::Limit::new(rate.parse().expect("a valid rate"), per)
    };
    written.resolve(&Rule::default()).expect("a token bucket needs only a rate")
}
