//! The bans that the program imposes by itself.

use std::{ops::ControlFlow, path::Path, time::Duration};

use anyhow::Result;
use bytemuck::Zeroable;
use foldhash::HashMap;
use limiter_common::layout::{
    bans::{AutomaticBan, BanScope, Offender},
    key::Shape,
};

use crate::{
    bans::{
        ban::{Ban, BanOwner, Origin},
        covers::Covers,
        label::RuleName,
        time::{Date, Moment, Uptime},
    },
    kernel::bpf::{batch::BatchMap, manifest::Manifest, object::AUTOMATIC_BANS},
    policy::Prefix,
};

pub struct AutomaticBans {
    /// Absent until a policy has had a rule that bans.
    map: Option<BatchMap<Offender, AutomaticBan>>,
    rules: Vec<BanningRule>,
    /// What a ban of each scope covers. One for a rule that has gone drops nothing.
    scopes: HashMap<BanScope, Covers>,
    /// Generations, or zero: that of the policy in force, and of a trial that was not confirmed.
    generation: u32,
    failed_trial: u32,
}

struct BanningRule {
    row: u16,
    name: Option<RuleName>,
    /// How long its bans last, if it still imposes any.
    term: Option<Duration>,
}

impl AutomaticBans {
    pub fn open(dir: &Path, manifest: &Manifest) -> Result<Self> {
        let rules = manifest.registry.rules.iter().filter_map(|record| {
            let name = record.id.name()?;
            let rule = manifest.policy.rules.iter().find(|rule| rule.name == name);
            let term = rule.and_then(|rule| Some(rule.ban.as_ref()?.duration.0));
            Some(BanningRule { row: record.row.into(), name: name.parse().ok(), term })
        });
        let narrow = manifest
            .policy
            .deciding_rules()
            .filter_map(|rule| rule.name.parse().ok())
            .map(Covers::Rule);
        let covers = narrow.chain([Covers::Everything, Covers::All]);
        Ok(Self {
            map: BatchMap::open(&dir.join(AUTOMATIC_BANS.1))?,
            scopes: covers.map(|covers| (covers.scope(), covers)).collect(),
            rules: rules.collect(),
            generation: manifest.generation,
            failed_trial: manifest.failed_trial.unwrap_or(0),
        })
    }

    /// Those that hold, in no order.
    pub fn all(&self, now: Moment) -> Result<Vec<Ban>> {
        let mut bans = Vec::new();
        self.for_each(|offender, stored| {
            let prefix = prefix_of(offender);
            bans.extend(
                prefix.and_then(|prefix| self.ban_of(prefix, offender.scope(), stored, now)),
            );
        })?;
        Ok(bans)
    }

    /// Of all that hold, even those for a rule that has gone, as a trial may end.
    pub fn prefixes(&self, now: Uptime) -> Result<Vec<(Prefix, BanScope)>> {
        let mut found = Vec::new();
        self.for_each(|offender, stored| {
            let prefix = prefix_of(offender).filter(|_| self.holds(stored, now));
            found.extend(prefix.map(|prefix| (prefix, offender.scope())));
        })?;
        Ok(found)
    }

    fn holds(&self, stored: AutomaticBan, now: Uptime) -> bool {
        stored.until > now.0 && !stored.is_from(self.failed_trial)
    }

    /// The one that has this ban's prefix and scope.
    pub fn like(&self, ban: &Ban, now: Moment) -> Result<Option<Ban>> {
        let Some(map) = &self.map else { return Ok(None) };
        let stored = map.get(&offender(ban))?;
        Ok(stored.and_then(|stored| self.ban_of(ban.prefix, ban.covers.scope(), stored, now)))
    }

    fn ban_of(
        &self,
        prefix: Prefix,
        scope: BanScope,
        stored: AutomaticBan,
        now: Moment,
    ) -> Option<Ban> {
        if !self.holds(stored, now.uptime) {
            return None;
        }
        let rule = self.rules.iter().find(|rule| rule.row == stored.row);
        // The program knows no date, so the ban is dated back from its end.
        let term = rule.and_then(|rule| rule.term);
        let began = term.map(|term| Uptime(stored.until.saturating_sub(term.as_nanos() as u64)));
        let made = began.filter(|began| *began <= now.uptime).map(|began| now.date_at(began));
        Some(Ban {
            covers: self.scopes.get(&scope)?.clone(),
            ttl: stored.ttl.get(),
            reason: rule.and_then(|rule| rule.name.clone()),
            origin: if stored.is_from(self.generation) { Origin::Trial } else { Origin::Program },
            ..Ban::new(
                prefix,
                BanOwner::Automatic,
                made.unwrap_or(Date::UNKNOWN),
                Uptime(stored.until),
            )
        })
    }

    /// Lifts the bans, and puts them back if that or `then` fails.
    pub fn lift(&self, bans: &[Ban], then: impl FnOnce() -> Result<()>) -> Result<()> {
        let Some(map) = &self.map else { return then() };
        let mut lifted = Vec::new();
        let lift = |ban| {
            let offender = offender(ban);
            // An update makes room first, and would evict another ban even for a key that is absent.
            if let Some(stored) = map.get(&offender)? {
                map.replace(&offender, AutomaticBan::zeroed())?;
                lifted.push((offender, stored));
            }
            anyhow::Ok(())
        };
        let outcome = bans.iter().try_for_each(lift).and_then(|()| then());
        if outcome.is_err() {
            lifted.iter().try_for_each(|(offender, stored)| map.replace(offender, *stored))?;
        }
        outcome
    }

    /// Removes the bans of a trial that was not confirmed, and those for rules that have gone, before
    /// another policy can bring them back.
    pub fn forget_void(&self) -> Result<()> {
        let mut void = Vec::new();
        self.for_each(|offender, ban| {
            let has_no_rule = !self.scopes.contains_key(&offender.scope());
            void.extend((ban.is_from(self.failed_trial) || has_no_rule).then_some(offender))
        })?;
        Ok(self.map.iter().try_for_each(|map| map.remove(&void))?)
    }

    fn for_each(&self, mut visit: impl FnMut(Offender, AutomaticBan)) -> Result<()> {
        let Some(map) = &self.map else { return Ok(()) };
        Ok(map.walk(|offender, ban| {
            visit(offender, ban);
            ControlFlow::Continue(())
        })?)
    }
}

fn prefix_of(offender: Offender) -> Option<Prefix> {
    let (family, length) = offender.shape().split();
    Prefix::from_key(family, offender.address, length)
}

fn offender(Ban { prefix, covers, .. }: &Ban) -> Offender {
    Offender::new(prefix.first().into(), Shape::new(prefix.family(), prefix.length()))
        .within(covers.scope())
}
