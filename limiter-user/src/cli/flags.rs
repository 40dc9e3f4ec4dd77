//! The limit flags, which are shorthand for a policy of one rule.

use std::path::Path;

use anyhow::{Result, bail};
use clap::{Args, Parser, builder::RangedI64ValueParser, value_parser};

use super::{conditions::ConditionFlags, text, warnings};
use crate::{
    attachment::MAX_SOURCES,
    policy::{
        Action, Capacity, Conformance, DEFAULT_RULE, Direction, Draft, Leniency, MeterKind, Per,
        Period, Policy, Prefix, Rate, Rule, Scope, Share, written,
    },
    problem::Problem,
};

/// The flags that give a policy, of which one is needed.
pub const POLICY_FLAGS: [&str; 4] = ["rate", "subnet_rate", "total_rate", "config"];

type DraftRule = Rule<written::Limit>;

/// The flags that describe one limit.
#[derive(Args, Clone, Default, PartialEq)]
pub struct MeterFlags {
    /// What each source may send: 1000pps, 100/min, 10mbit, 5MB/s
    #[arg(long, allow_hyphen_values = true)]
    pub rate: Option<Rate>,
    /// The largest burst, in tokens or bytes (200, 64KiB) [default: derived from the rate]
    #[arg(long, visible_alias = "burst", value_name = "N", allow_hyphen_values = true)]
    pub capacity: Option<Capacity>,
    /// The tokens that one packet costs [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = cost)]
    pub cost: Option<u64>,
    /// What is done with the excess: drop, delay, pass, ecn or dscp:NAME [default: drop]
    #[arg(long, alias = "red")]
    action: Option<Action>,
    /// For --action delay: drop what would wait longer than this [default: 50ms]
    #[arg(long, value_name = "TIME")]
    max_delay: Option<Period>,
    /// How traffic is measured [default: token-bucket]
    #[arg(long, ignore_case = true, help_heading = METERS)]
    meter: Option<MeterKind>,
    /// For token-bucket [default: strict]
    #[arg(long, ignore_case = true, help_heading = METERS)]
    conformance: Option<Conformance>,
    /// For srtcm: the burst that is yellow [default: the capacity]
    #[arg(long, value_name = "N", help_heading = METERS)]
    excess_capacity: Option<Capacity>,
    /// For trtcm: the rate above which traffic is red
    #[arg(long, value_name = "RATE", help_heading = METERS)]
    peak_rate: Option<Rate>,
    /// For trtcm: the burst at the peak rate [default: derived from it]
    #[arg(long, value_name = "N", help_heading = METERS)]
    peak_capacity: Option<Capacity>,
    /// For srtcm and trtcm: the action for green packets [default: pass]
    #[arg(long, value_name = "ACTION", help_heading = METERS)]
    green: Option<Action>,
    /// The action for yellow packets; red ones get --action [default: pass]
    #[arg(long, value_name = "ACTION", help_heading = METERS)]
    yellow: Option<Action>,
    /// For token-bucket: whether a cluster shares the limit per source [default: cluster]
    #[arg(long, ignore_case = true, help_heading = METERS)]
    scope: Option<Scope>,
}

const METERS: &str = "Meters";

impl MeterFlags {
    /// The policy of one limit that these flags stand for.
    pub fn policy(&self) -> Result<Policy, Problem> {
        LimitFlags { meter: self.clone(), ..LimitFlags::default() }.applied_to(Policy::default())
    }

    fn apply(&self, rule: &mut DraftRule) -> Result<(), Problem> {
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

#[derive(Args, Clone, Default, PartialEq)]
pub struct LimitFlags {
    #[command(flatten)]
    meter: MeterFlags,
    #[command(flatten)]
    conditions: ConditionFlags,
    /// Which traffic is limited [default: ingress]
    #[arg(long, ignore_case = true)]
    direction: Option<Direction>,
    /// What each /24 or /48 may send in all, or "off"
    #[arg(long, value_name = "RATE", allow_hyphen_values = true)]
    subnet_rate: Option<SharedRate>,
    /// What all sources together may send, or "off"
    #[arg(long, value_name = "RATE", allow_hyphen_values = true)]
    total_rate: Option<SharedRate>,
    /// Who gets the subnet's and the total rate once they are overrun [default: fair]
    #[arg(long, ignore_case = true)]
    share: Option<Share>,
    /// Never limit this address or prefix; may be repeated
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    pub allow: Vec<Prefix>,
    /// Never limit or deny what answers a connection of this host, its containers or those behind it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    allow_replies: Option<bool>,
    /// Count what would be dropped, and drop nothing
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub dry_run: Option<bool>,
    /// IPv4 addresses that share this many bits are one source [default: 32]
    #[arg(long, value_name = "BITS", value_parser = value_parser!(u8).range(0..=32))]
    ipv4_prefix: Option<u8>,
    /// IPv6 addresses that share this many bits are one source [default: 64]
    #[arg(long, value_name = "BITS", value_parser = value_parser!(u8).range(0..=128))]
    ipv6_prefix: Option<u8>,
    /// For sliding-window: the sources to keep logs for [default: as many as fit in 64 MiB]
    #[arg(long, value_name = "N", help_heading = METERS)]
    window_sources: Option<u32>,
}

#[derive(Clone, PartialEq)]
struct SharedRate(Option<Rate>);

impl std::str::FromStr for SharedRate {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        Ok(Self(if text.eq_ignore_ascii_case("off") { None } else { Some(text.parse()?) }))
    }
}

pub fn source_count() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=i64::from(MAX_SOURCES))
}

pub fn cost(text: &str) -> Result<u64, Problem> {
    text.parse().map_err(|_| {
        Problem::new(
            format!("the cost {text:?} is not a whole number of tokens"),
            "choose a cost of at least 1",
        )
    })
}

impl LimitFlags {
    /// The policy of `config`, or else the one that these flags stand for. Gives its warnings.
    pub fn or_file(&self, config: Option<&Path>, leniency: Leniency) -> Result<Policy> {
        // These are about the moment and the operator, so they make sense on top of a file.
        let Self { allow_replies, dry_run, .. } = *self;
        if config.is_some()
            && *self
                != (Self { allow: self.allow.clone(), allow_replies, dry_run, ..Self::default() })
        {
            bail!(
                Problem::new(
                    "only --allow, --allow-replies and --dry-run can be added to --config",
                    "put the other settings in the file"
                )
                .usage()
            );
        }
        let base = config.map(|path| super::policy::read(path, leniency));
        let base = base.transpose()?.unwrap_or_default();
        if *self == Self::default() {
            return Ok(base);
        }
        let policy = self.applied_to(base.clone())?;
        warnings::brought_by(&policy, &base).iter().for_each(text::warn);
        Ok(policy)
    }

    /// One of the flags given, if any is a setting that no rule has.
    pub fn for_the_whole_policy(&self) -> Option<&'static str> {
        let flags = [
            ("--allow", !self.allow.is_empty()),
            ("--allow-replies", self.allow_replies.is_some()),
            ("--ipv4-prefix", self.ipv4_prefix.is_some()),
            ("--ipv6-prefix", self.ipv6_prefix.is_some()),
            ("--window-sources", self.window_sources.is_some()),
        ];
        flags.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
    }

    /// `policy` with whatever these flags name changed.
    pub fn applied_to(&self, policy: Policy) -> Result<Policy, Problem> {
        self.applied_to_rule(policy, None)
    }

    /// The same, where a `name` picks the rule, and keeps `--share` and `--dry-run` to it.
    pub fn applied_to_rule(&self, policy: Policy, name: Option<&str>) -> Result<Policy, Problem> {
        let mut policy = policy.into_draft();
        if let Some(name) = name {
            let rule = rule_named(&mut policy, name)?;
            self.edit_rule(rule)?;
            self.edit_shares(&mut rule.limits)?;
            rule.dry_run = self.dry_run.unwrap_or(rule.dry_run);
        } else {
            let for_rules = self.edit_overall_total(&mut policy)?;
            if for_rules.needs_a_rule() {
                let had_none = policy.rules.is_empty();
                let rule = only_rule(&mut policy)?;
                for_rules.edit_rule(rule)?;
                if had_none && rule.limits.is_empty() && self.conditions.are_given() {
                    let cause = "--protocol, --port and --syn narrow a limit, and there is none";
                    return Err(Problem::new(cause, "add --rate, or leave them out").usage());
                }
            }
            let of_rules = policy.rules.iter_mut().flat_map(|rule| &mut rule.limits);
            self.edit_shares(of_rules.chain(&mut policy.overall))?;
            policy.dry_run = self.dry_run.unwrap_or(policy.dry_run);
        }
        for prefix in &self.allow {
            if !policy.allow.contains(prefix) {
                policy.allow.push(*prefix);
            }
        }
        policy.allow_replies = self.allow_replies.unwrap_or(policy.allow_replies);
        policy.ipv4_prefix = self.ipv4_prefix.unwrap_or(policy.ipv4_prefix);
        policy.ipv6_prefix = self.ipv6_prefix.unwrap_or(policy.ipv6_prefix);
        policy.window_sources = self.window_sources.or(policy.window_sources);
        policy.check().map_err(|invalid| invalid.problem.usage())
    }

    /// `--total-rate` means the total at the top of the policy, if there is one or if there are
    /// several rules. Gives the other flags.
    fn edit_overall_total(&self, policy: &mut Draft) -> Result<Self, Problem> {
        if policy.rules.len() <= 1 && policy.overall.iter().all(|limit| limit.per != Per::All) {
            return Ok(self.clone());
        }
        let mut top = Rule { limits: std::mem::take(&mut policy.overall), ..Rule::default() };
        Self { total_rate: self.total_rate.clone(), ..Self::default() }.edit_rule(&mut top)?;
        policy.overall = top.limits;
        Ok(Self { total_rate: None, ..self.clone() })
    }

    fn needs_a_rule(&self) -> bool {
        self.meter != MeterFlags::default()
            || self.conditions.are_given()
            || self.direction.is_some()
            || self.subnet_rate.is_some()
            || self.total_rate.is_some()
    }

    fn edit_rule(&self, rule: &mut DraftRule) -> Result<(), Problem> {
        let dropped_all = rule.drops_all();
        self.meter.apply(rule)?;
        self.conditions.apply(rule)?;
        if let Some(direction) = self.direction {
            rule.direction = Some(direction).filter(|given| !given.is_ingress());
        }
        for (per, shared) in [(Per::Subnet, &self.subnet_rate), (Per::All, &self.total_rate)] {
            match shared {
                Some(SharedRate(Some(rate))) => _ = limit_per(rule, per, Some(rate))?,
                Some(SharedRate(None)) => rule.limits.retain(|limit| limit.per != per),
                None => {}
            }
        }
        // Whoever takes the last limit off means everything to pass, and not to be dropped.
        if rule.drops_all() && !dropped_all {
            if self.meter.action.is_some() {
                let cause = "--action is for what exceeds a limit, and this rule has none";
                return Err(Problem::new(cause, "add --rate, or leave --action out").usage());
            }
            rule.action = None;
        }
        Ok(())
    }

    fn edit_shares<'a>(
        &self,
        limits: impl IntoIterator<Item = &'a mut written::Limit>,
    ) -> Result<(), Problem> {
        let Some(share) = self.share else { return Ok(()) };
        let mut shared = limits.into_iter().filter(|limit| limit.per.is_shared()).peekable();
        if shared.peek().is_none() {
            let remedy = "add --total-rate or --subnet-rate";
            return Err(Problem::new("no limit is shared by several sources", remedy).usage());
        }
        // The default is left unwritten, as nodes of a cluster compare what is written.
        shared.for_each(|limit| limit.share = Some(share).filter(|its| *its != Share::Fair));
        Ok(())
    }
}

const EDIT_THE_FILE: &str = "save the policy with `limiter status IFACE --config --name-files`, edit it, and `limiter apply` it";

fn only_rule(policy: &mut Draft) -> Result<&mut DraftRule, Problem> {
    if policy.rules.is_empty() {
        policy.rules.push(Rule { name: DEFAULT_RULE.into(), ..Rule::default() });
    }
    match &mut policy.rules[..] {
        [rule] => Ok(rule),
        rules => Err(Problem::new(
            format!("the policy has {} rules, and a flag cannot say which to change", rules.len()),
            format!("add --rule with one of {}; or {EDIT_THE_FILE}", names(rules)),
        )),
    }
}

fn rule_named<'a>(policy: &'a mut Draft, name: &str) -> Result<&'a mut DraftRule, Problem> {
    let remedy = match &policy.rules[..] {
        [] => "leave --rule out, as the policy has no rules".into(),
        rules => format!("name one of {}", names(rules)),
    };
    let found = policy.rules.iter_mut().find(|rule| rule.name == name);
    found.ok_or_else(|| Problem::new(format!("the policy has no rule named {name:?}"), remedy))
}

fn names(rules: &[DraftRule]) -> String {
    rules.iter().map(|rule| format!("{:?}", rule.name)).collect::<Vec<_>>().join(", ")
}

/// The one limit of its kind, made if need be, and with `rate` if that is given.
fn limit_per<'a>(
    rule: &'a mut DraftRule,
    per: Per,
    rate: Option<&Rate>,
) -> Result<&'a mut written::Limit, Problem> {
    let limits = &mut rule.limits;
    let positions: Vec<_> = (0..limits.len()).filter(|index| limits[*index].per == per).collect();
    let limit = match (&positions[..], rate) {
        ([position], _) => &mut limits[*position],
        ([], Some(rate)) => limits.push_mut(written::Limit::new(rate.clone(), per)),
        ([], None) => {
            return Err(Problem::new(
                "a capacity, a cost or a meter needs a rate per source",
                "add --rate",
            )
            .usage());
        }
        _ => {
            return Err(Problem::new(
                format!(
                    "the rule has several limits per {per}, and a flag cannot say which to change"
                ),
                EDIT_THE_FILE,
            ));
        }
    };
    if let Some(rate) = rate {
        // A capacity of 200 packets must not live on as one of 200 bytes.
        if rate.unit != limit.rate.unit {
            (limit.capacity, limit.excess_capacity, limit.peak_capacity, limit.cost) =
                Default::default();
        }
        limit.rate = rate.clone();
    }
    Ok(limit)
}

/// `policy` as a line of limit flags changes it.
pub fn policy_from_flags(policy: Policy, flags: &str) -> Result<Policy> {
    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct Line {
        #[command(flatten)]
        flags: LimitFlags,
    }
    Ok(Line::try_parse_from(flags.split_whitespace())?.flags.applied_to(policy)?)
}
