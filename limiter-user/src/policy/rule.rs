//! Which packets get which limits.

use std::ops::Not;

use limiter_common::parse::ip::IGMP;
use serde::{Deserialize, Serialize};
use serde_with::{serde_as, skip_serializing_none};

use super::{
    Action, Direction, Invalid, Limit, List, Lists, Per, Period, Prefix,
    condition::{CodePoints, IcmpType, Lengths, Payload, Ports, Protocol, TcpFlags, Ttls},
    keyword::keywords,
    syntax::{Tables, Text, Texts},
    written,
};
use crate::problem::Problem;

pub const MAX_LIMITS: usize = 4;
const MAX_NAME_LENGTH: usize = 64;

/// A condition that is left out matches everything.
#[serde_as]
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule<L = Limit> {
    pub name: String,
    pub direction: Option<Direction>,
    #[serde_as(as = "Option<Texts>")]
    pub from: Option<Vec<Prefix>>,
    #[serde_as(as = "Option<Lists>")]
    pub from_files: Option<Vec<List>>,
    #[serde_as(as = "Option<Texts>")]
    pub to: Option<Vec<Prefix>>,
    #[serde_as(as = "Option<Lists>")]
    pub to_files: Option<Vec<List>>,
    #[serde_as(as = "Option<Texts>")]
    pub protocol: Option<Vec<Protocol>>,
    #[serde_as(as = "Option<Texts>")]
    pub source_port: Option<Vec<Ports>>,
    #[serde_as(as = "Option<Texts>")]
    pub port: Option<Vec<Ports>>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub syn: bool,
    /// Unlike the other lists, all of it has to hold.
    #[serde_as(as = "Option<Texts>")]
    pub tcp_flags: Option<Vec<TcpFlags>>,
    #[serde_as(as = "Option<Texts>")]
    pub icmp_type: Option<Vec<IcmpType>>,
    #[serde_as(as = "Option<Texts>")]
    pub length: Option<Vec<Lengths>>,
    #[serde_as(as = "Option<Texts>")]
    pub ttl: Option<Vec<Ttls>>,
    #[serde_as(as = "Option<Texts>")]
    pub dscp: Option<Vec<CodePoints>>,
    pub fragment: Option<bool>,
    pub established: Option<bool>,
    pub known: Option<bool>,
    #[serde_as(as = "Option<Tables>")]
    pub payload: Option<Vec<Payload>>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub dry_run: bool,
    /// For the limits that name none of their own. In a rule with no limit, only `drop`.
    pub action: Option<Action>,
    #[serde_as(as = "Option<Text>")]
    pub max_delay: Option<Period>,
    pub ban: Option<Ban>,
    #[serde(default = "Vec::new", rename = "limit", skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<L>,
}

/// Bans a source that is refused `after` times `within` a window.
#[serde_as]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ban {
    pub after: u64,
    #[serde_as(as = "Text")]
    pub within: Period,
    #[serde_as(as = "Text")]
    #[serde(rename = "for")]
    pub duration: Period,
    #[serde(default, skip_serializing_if = "BanCovers::is_rule")]
    pub covers: BanCovers,
}

keywords!(BanCovers, "what a ban can cover", {
    /// The source's packets that go to this rule
    #[default]
    Rule = "rule",
    /// All of them
    All = "all",
});

impl BanCovers {
    fn is_rule(&self) -> bool {
        *self == Self::Rule
    }
}

// Deriving this would ask for a default limit.
impl<L> Default for Rule<L> {
    fn default() -> Self {
        Self {
            name: String::new(),
            direction: None,
            from: None,
            from_files: None,
            to: None,
            to_files: None,
            protocol: None,
            source_port: None,
            port: None,
            syn: false,
            tcp_flags: None,
            icmp_type: None,
            length: None,
            ttl: None,
            dscp: None,
            fragment: None,
            established: None,
            known: None,
            payload: None,
            dry_run: false,
            action: None,
            max_delay: None,
            ban: None,
            limits: Vec::new(),
        }
    }
}

impl<L> Rule<L> {
    pub(super) fn with_limits<M>(&self, limits: Vec<M>) -> Rule<M> {
        Rule {
            name: self.name.clone(),
            direction: self.direction,
            from: self.from.clone(),
            from_files: self.from_files.clone(),
            to: self.to.clone(),
            to_files: self.to_files.clone(),
            protocol: self.protocol.clone(),
            source_port: self.source_port.clone(),
            port: self.port.clone(),
            syn: self.syn,
            tcp_flags: self.tcp_flags.clone(),
            icmp_type: self.icmp_type.clone(),
            length: self.length.clone(),
            ttl: self.ttl.clone(),
            dscp: self.dscp.clone(),
            fragment: self.fragment,
            established: self.established,
            known: self.known,
            payload: self.payload.clone(),
            dry_run: self.dry_run,
            action: self.action,
            max_delay: self.max_delay,
            ban: self.ban,
            limits,
        }
    }

    pub fn drops_all(&self) -> bool {
        self.limits.is_empty() && self.action == Some(Action::Drop)
    }

    /// How many of the data path's rules it takes.
    pub(super) fn ways(&self) -> usize {
        1 + usize::from(self.direction == Some(Direction::Both))
    }
}

impl Rule {
    pub fn delays(&self) -> bool {
        self.limits.iter().any(|limit| limit.max_delay().is_some())
    }

    /// Whether it drops or slows some of what it matches. A dry run of the whole policy is left out
    /// of account, so that it counts what the real thing would.
    pub fn restricts(&self) -> bool {
        !self.dry_run
            && (self.drops_all() || self.limits.iter().any(|limit| limit.ceiling().is_some()))
    }

    /// Whether it drops so broadly that it cannot have been meant for DHCP or MLD.
    pub fn spares_upkeep(&self) -> bool {
        let names_igmp = self.protocol.iter().flatten().any(|protocol| protocol.0 == [IGMP]);
        let looks_inside = self.port.is_some()
            || self.source_port.is_some()
            || self.icmp_type.is_some()
            || self.payload.is_some();
        self.drops_all() && !self.dry_run && !names_igmp && !looks_inside
    }

    /// What happens to a packet that matches, in words.
    pub fn effects(&self) -> Vec<String> {
        let mut effects: Vec<_> = self.limits.iter().map(Limit::to_string).collect();
        if self.limits.is_empty() {
            effects.push(if self.drops_all() { "drop all of it" } else { "no limit" }.into());
        }
        effects.extend(self.ban.map(|Ban { after, within, duration, covers }| {
            let from = if covers.is_rule() { "" } else { " from all rules" };
            format!("ban{from} for {duration} after {after} refusals within {within}")
        }));
        effects.extend(self.dry_run.then(|| "dry run".into()));
        effects
    }
}

impl Rule<written::Limit> {
    pub(super) fn check(&self) -> Result<Rule, Invalid> {
        let name = &self.name;
        let is_printable =
            !name.contains(char::is_control) && !name.escape_debug().to_string().contains(r"\u{");
        if name.is_empty()
            || name.trim() != name
            || name.chars().count() > MAX_NAME_LENGTH
            || !is_printable
        {
            let remedy = format!(
                "use 1 to {MAX_NAME_LENGTH} printable characters, with no space at either end"
            );
            return Err(Invalid::at(
                "name",
                Problem::new(format!("{name:?} is not a usable name"), remedy),
            ));
        }
        self.check_lists()?;
        if self.known.is_some() && !self.direction.unwrap_or_default().is_ingress() {
            let problem = Problem::new(
                "only the sources of incoming packets are known",
                "remove `known`, or the rule's direction",
            );
            return Err(Invalid::at("known", problem));
        }
        if self.limits.len() > MAX_LIMITS {
            let problem = Problem::new(
                format!("a rule has at most {MAX_LIMITS} limits"),
                "remove the loosest one",
            );
            return Err(Invalid::at("rate", problem).within("limit", MAX_LIMITS));
        }
        let limits = self.limits.iter().enumerate().map(|(index, limit)| {
            limit.check(self).map_err(|invalid| invalid.within("limit", index))
        });
        let checked = self.with_limits(limits.collect::<Result<_, _>>()?);
        if self.action.is_some() && self.limits.is_empty() && !self.drops_all() {
            let problem = Problem::new(
                "this action is for what exceeds a limit, and the rule has none",
                "add a [[rule.limit]], or write action = \"drop\" to drop all that it matches",
            );
            return Err(Invalid::at("action", problem));
        }
        if self.max_delay.is_some() && !checked.delays() {
            let problem = Problem::new(
                "a longest delay needs the action delay",
                "add that action, or leave it out",
            );
            return Err(Invalid::at("max_delay", problem));
        }
        let problem = match self.ban {
            Some(Ban { after: 0, .. }) => Problem::new(
                "a ban after 0 refusals would ban everyone",
                "set `after` to at least 1",
            ),
            Some(_) if self.direction == Some(Direction::Egress) => Problem::new(
                "a ban is for what a source sends, and this rule sees only outgoing traffic",
                "change its direction, or remove `ban`",
            ),
            Some(_) if self.limits.iter().all(|limit| limit.per != Per::Source) => Problem::new(
                "a source is banned for exceeding its own limit, and this rule gives it none",
                "add a [[rule.limit]] with per = \"source\", or remove `ban`",
            ),
            _ => return Ok(checked),
        };
        Err(Invalid::at("ban", problem))
    }
}
