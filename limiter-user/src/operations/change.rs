//! Changes the policy in force, by flags or to that of a file.

use std::{path::Path, time::Duration};

use anyhow::Result;

use crate::{
    attachment::{Attachment, Change, Editor, Operation, PinRoot},
    lockout,
    plan::warnings,
    policy::{Leniency, List, Policy, PolicyFile, Prefix, Provenance, edit::LimitFlags},
    problem::Problem,
    stats::Memory,
};

pub struct Changed {
    pub attachment: Attachment,
    pub earlier_policy: Policy,
    pub earlier_memory: Memory,
    pub warnings: Vec<Problem>,
}

impl Changed {
    pub fn differences(&self) -> Vec<String> {
        self.attachment.state.policy().changes_from(&self.earlier_policy)
    }
}

/// Makes a change, and warns of what it newly means on this host.
pub(super) fn put_in_force(mut editor: Editor, change: Change) -> Result<Changed> {
    let earlier_policy = editor.attachment.state.policy().clone();
    let earlier_memory = Memory::of(&editor.attachment.state);
    let mut known = editor.attachment.lasting_cautions()?;
    editor.apply(change)?;
    let mut warnings = editor.take_warnings();
    // Only `reload` makes a list stale, and for it that is an error.
    known.extend(editor.attachment.stale_lists());
    let is_new = |caution: &Problem| known.iter().all(|earlier| earlier.cause != caution.cause);
    match editor.attachment.lasting_cautions() {
        Ok(cautions) => warnings.extend(cautions.into_iter().filter(is_new)),
        Err(error) => warnings.push(Problem::of(&error, "the change is in force all the same")),
    }
    Ok(Changed { attachment: editor.finish(), earlier_policy, earlier_memory, warnings })
}

pub struct Set<'a> {
    pub flags: LimitFlags,
    pub rule: Option<&'a str>,
    /// Entries to take off the allow list.
    pub disallow: &'a [Prefix],
    pub is_forced: bool,
}

impl Set<'_> {
    pub fn run(&self, root: &PinRoot, interface: &str) -> Result<Changed> {
        self.check_reach()?;
        let editor = Editor::open(root, interface)?;
        let state = &editor.attachment.state;
        if !editor.is_second_try(Operation::Change) {
            self.check_disallowed(state.policy())?;
        }
        let mut policy = state.policy().clone();
        policy.allow.retain(|prefix| !self.disallow.contains(prefix));
        let policy = self.flags.applied_to_rule(policy, self.rule)?;
        if !self.disallow.is_empty() && !self.is_forced {
            lockout::check_change(state, &policy)?;
        } else if !self.is_forced {
            lockout::check_drop_rules(state, &policy)?;
        }
        let provenance = Some(state.provenance().after_set(&policy, &self.flags.allow));
        let mut changed = put_in_force(editor, Change { provenance, ..policy.into() })?;
        let policy = changed.attachment.state.policy();
        changed.warnings.extend(warnings::brought_by(policy, &changed.earlier_policy));
        if self.flags.dry_run == Some(false) {
            changed.warnings.extend(warnings::of_dry_run_left(policy, self.rule));
        }
        Ok(changed)
    }

    /// `--rule web --allow ADDRESS` reads as if the other rules would still limit that address.
    fn check_reach(&self) -> Result<(), Problem> {
        let disallow = (!self.disallow.is_empty()).then_some("--disallow");
        match self.flags.for_the_whole_policy().or(disallow) {
            Some(flag) if self.rule.is_some() => Err(Problem::new(
                format!("{flag} is for the whole policy, and not for one rule"),
                "give it in a `limiter set` of its own, without --rule",
            )
            .usage()),
            _ => Ok(()),
        }
    }

    fn check_disallowed(&self, policy: &Policy) -> Result<(), Problem> {
        match self.disallow.iter().find(|prefix| !policy.allow.contains(prefix)) {
            None => Ok(()),
            Some(absent) => Err(Problem::new(
                format!("{absent} is not an entry of the allow list"),
                "name an entry exactly as `limiter status --verbose` shows it",
            )),
        }
    }
}

pub struct Apply<'a> {
    pub root: &'a PinRoot,
    pub interface: &'a str,
    pub file: &'a Path,
    pub trial: Option<Duration>,
    pub is_forced: bool,
}

impl Apply<'_> {
    pub fn read(&self) -> Result<PolicyFile, Problem> {
        let is_empty_now = |list: &List| {
            Attachment::open(self.root, self.interface).is_ok_and(|attachment| {
                attachment.state.policy().list_like(list).is_some_and(List::is_empty)
            })
        };
        let may_be_empty = |list: &List| self.is_forced || is_empty_now(list);
        PolicyFile::read_or(self.file, Leniency { may_be_empty: &may_be_empty, ..Leniency::NONE })
    }

    /// Refuses what [`Self::run`] would, as far as that can be told without loading it.
    pub fn check(&self, attachment: &Attachment, policy: &Policy) -> Result<()> {
        self.check_lockout(attachment, policy)?;
        attachment.refuse_during_trial()
    }

    pub fn run(&self, policy: Policy) -> Result<Changed> {
        let editor = Editor::open(self.root, self.interface)?;
        self.check_lockout(&editor.attachment, &policy)?;
        let provenance = Some(Provenance::of_file(self.file, &policy));
        put_in_force(editor, Change { provenance, trial: self.trial, ..policy.into() })
    }

    fn check_lockout(&self, attachment: &Attachment, policy: &Policy) -> Result<()> {
        if self.is_forced { Ok(()) } else { lockout::check_change(&attachment.state, policy) }
    }
}
