//! Edits to a policy. Their syntax is the limit flags, which are also shorthand for a policy of one rule.

mod conditions;
mod meter;
mod or_any;
mod select;

use clap::{Args, value_parser};
pub use meter::{MeterFlags, cost};

use self::{
    conditions::ConditionFlags,
    meter::METERS,
    select::{DraftRule, limit_per, only_rule, rule_named},
};
use super::{Direction, Draft, Per, Policy, Prefix, Rate, Rule, Share, written};
use crate::problem::Problem;

#[derive(Args, Clone, Default, PartialEq)]
pub struct LimitFlags {
    #[command(flatten)]
    meter: MeterFlags,
    #[command(flatten)]
    conditions: ConditionFlags,
    /// Which traffic is limited [default: ingress]
    #[arg(long, ignore_case = true, hide_short_help = true)]
    direction: Option<Direction>,
    /// What each /24 or /48 may send in all, or "off"
    #[arg(long, value_name = "RATE", allow_hyphen_values = true, hide_short_help = true)]
    subnet_rate: Option<SharedRate>,
    /// What all sources together may send, or "off"
    #[arg(long, value_name = "RATE", allow_hyphen_values = true)]
    total_rate: Option<SharedRate>,
    /// Who gets the subnet's and the total rate once they are overrun [default: fair]
    #[arg(long, ignore_case = true, hide_short_help = true)]
    share: Option<Share>,
    /// Never limit this address or prefix
    ///
    /// May be repeated.
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    pub allow: Vec<Prefix>,
    /// Spare replies to this host's own connections
    ///
    /// They pass deny lists too. Its containers and the hosts behind it count as this host.
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    allow_replies: Option<bool>,
    /// Count what would be dropped, and drop nothing
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pub dry_run: Option<bool>,
    /// IPv4 addresses that share this many bits are one source [default: 32]
    #[arg(long, value_name = "BITS", value_parser = value_parser!(u8).range(0..=32), hide_short_help = true)]
    ipv4_prefix: Option<u8>,
    /// IPv6 addresses that share this many bits are one source [default: 64]
    #[arg(long, value_name = "BITS", value_parser = value_parser!(u8).range(0..=128), hide_short_help = true)]
    ipv6_prefix: Option<u8>,
    /// For sliding-window: the sources to keep logs for [default: as many as fit in 64 MiB]
    #[arg(long, value_name = "N", help_heading = METERS, hide_short_help = true)]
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

impl MeterFlags {
    /// The policy of one limit that these flags stand for.
    pub fn policy(&self) -> Result<Policy, Problem> {
        LimitFlags { meter: self.clone(), ..LimitFlags::default() }.applied_to(Policy::default())
    }
}

impl LimitFlags {
    /// Whether they are only about the moment and the operator, and so make sense on top of a file.
    pub fn suit_a_file(&self) -> bool {
        let Self { allow_replies, dry_run, .. } = *self;
        *self == Self { allow: self.allow.clone(), allow_replies, dry_run, ..Self::default() }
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
        shared.for_each(|limit| limit.share = Some(share).filter(|given| *given != Share::Fair));
        Ok(())
    }
}
