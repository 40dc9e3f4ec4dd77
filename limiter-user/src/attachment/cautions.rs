//! What an operator should know of an interface, although limiter works on it.

use std::time::Duration;

use anyhow::Result;

use super::{Attachment, prerequisites, tc_setup};
use crate::{
    bans::Uptime,
    kernel::{
        bpf::{clock, connections::open_tracker},
        device::{
            Interface, Mode,
            quirks::{self, Resets},
            stacking,
        },
    },
    plan::Tracking,
    policy::{Direction, StandIn},
    problem::Problem,
    quote::some_of,
};

/// How long a table that was full is warned of.
const RECENTLY: Duration = Duration::from_secs(600);

impl Attachment {
    pub fn cautions(&self) -> Result<Vec<Problem>> {
        let mut cautions = self.lasting_cautions()?;
        cautions.extend(self.state.saving_troubles());
        cautions.extend(self.unfinished_command()?);
        cautions.extend(self.full_connections());
        Ok(cautions)
    }

    /// Without what a command that has just run has reported itself.
    pub fn lasting_cautions(&self) -> Result<Vec<Problem>> {
        let mut cautions = Vec::from_iter(self.stand_in());
        cautions.extend(self.stale_lists());
        cautions.extend(self.state.usage_dir()?.lost_usage());
        cautions.extend(self.cautions_of_host()?);
        cautions.extend(self.bans_without_a_rule()?);
        cautions.extend(self.untracked_narrow_bans());
        Ok(cautions)
    }

    pub(super) fn cautions_of_host(&self) -> Result<Vec<Problem>> {
        let interface = &self.interface;
        let mut cautions = stacking::cautions(interface, Some(self.mode))?;
        cautions.extend(self.ahead_of_selector()?.map(|other| {
            Problem::new(
                format!(
                    "outgoing packets that {other} accepts are held to the rate, but not delayed"
                ),
                format!(
                    "use the action drop or ecn on the egress of {interface}, or remove that one"
                ),
            )
        }));
        if self.state.manifest.tc_setup.delays(Direction::Ingress) {
            cautions.extend(tc_setup::bridged_nat(interface)?);
        }
        cautions.extend(self.is_order_unknown().then(|| {
            Problem::new(
                "it was not checked whether other tcx programs run first, and hide packets",
                "run this with sudo, or with CAP_NET_ADMIN",
            )
        }));
        cautions.extend(prerequisites::preemption());
        Ok(cautions)
    }

    pub(super) fn untracked_narrow_bans(&self) -> Option<Problem> {
        let is_untracked = self.state.manifest.tc_setup.tracking.is_off();
        (is_untracked && self.state.control().has_narrow_bans.get() != 0).then(|| {
            Problem::new(
                "bans for one rule drop its replies too, as connections are not tracked yet",
                format!(
                    "confirm or revert any trial, or else run `limiter upgrade {}`",
                    self.interface
                ),
            )
        })
    }

    fn bans_without_a_rule(&self) -> Result<impl Iterator<Item = Problem>> {
        let names = self.state.bans()?.rules_named(Uptime::now())?.into_iter();
        let policy = self.state.policy();
        let gone =
            names.filter(|name| policy.deciding_rules().all(|rule| rule.name != name.as_str()));
        Ok(gone.map(|name| {
            Problem::new(
                format!(
                    "the bans for the rule {:?} drop nothing, as no such rule is enforced",
                    name.as_str()
                ),
                "give the rule its name back, or ban those addresses again for another",
            )
        }))
    }

    fn full_connections(&self) -> Option<Problem> {
        (self.state.manifest.tc_setup.tracking != Tracking::Off).then_some(())?;
        let tracker = &open_tracker(&self.state.dir).ok()?[0];
        let since = Duration::from_nanos(clock::now().saturating_sub(tracker.last_overflow.get()));
        (tracker.overflows.get() != 0 && since < RECENTLY).then(|| {
            Problem::new(
                "the table of connections is full, so the rules take some new ones for unknown",
                "look for a host on this side that scans or floods, and limit its egress",
            )
        })
    }

    /// Says so if the last good policy stands in for the one that was asked for.
    pub fn stand_in(&self) -> Option<Problem> {
        let StandIn { path, cause, remedy, since, left_out } =
            self.state.provenance().stand_in.as_ref()?;
        let since = humantime::format_rfc3339_seconds(*since);
        let lacking = match left_out.is_empty() {
            true => String::new(),
            false => format!(", without what depends on {},", some_of(left_out, ", ")),
        };
        Some(Problem::new(
            format!("the last good policy{lacking} is in force since {since}: {cause}"),
            format!("{remedy}; then run `limiter apply {} {path:?}`", self.interface),
        ))
    }

    pub fn stale_lists(&self) -> Vec<Problem> {
        let each = self.state.policy().stale_lists().map(|(list, stale)| {
            let list = list.in_words();
            let since = humantime::format_rfc3339_seconds(stale.since);
            Problem::new(
                format!("the last good copy of {list} is in force since {since}: {}", stale.cause),
                format!("{}; then run `limiter reload {}`", stale.remedy, self.interface),
            )
        });
        each.collect()
    }
}

/// Nothing, unless attaching in this mode, or detaching, takes the link down.
pub fn reset_by_attach(interface: &Interface, mode: Option<Mode>) -> Result<Option<Problem>> {
    if mode.is_some_and(|mode| mode != Mode::Native) {
        return Ok(None);
    }
    Ok(quirks::resetting_driver(interface, Resets::AtAttach)?.map(|driver| {
        Problem::new(
            format!("{driver} takes {interface} down briefly when native XDP is attached or detached"),
            "if no packet may be lost, use --mode tc, which is slower; changes to a policy reset nothing",
        )
    }))
}
