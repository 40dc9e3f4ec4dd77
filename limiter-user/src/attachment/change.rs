//! Changes to an attachment, made one at a time.

use std::time::Duration;

use anyhow::{Result, bail};
use limiter_common::pipeline::flood_filter::LONGEST_DEBT_NANOSECONDS;

use super::{
    Attachment, Change, PinRoot, Program, State, TimeSource,
    lifecycle::not_confirmed,
    migrate::{self, Migrated, OnTrial},
    prerequisites,
    resize::Transfer,
    tc_setup,
    turn::Turn,
};
use crate::{kernel::bpf::clock, problem::Problem};

/// If a change is killed, the flood filter resumes after this long.
pub(super) const LONGEST_CHANGE: Duration = Duration::from_secs(60);

impl Attachment {
    pub fn refuse_during_trial(&self) -> Result<()> {
        let Some(left) = self.state.trial_left() else { return Ok(()) };
        let interface = &self.interface;
        let otherwise = match self.is_on_trial() {
            true => format!("end it now with `limiter detach {interface}`"),
            false => "wait for the old one to return".into(),
        };
        bail!(Problem::new(
            format!("{interface} has a policy on trial for another {} s", left.as_secs() + 1),
            format!("keep it with `limiter confirm {interface}`, or {otherwise}"),
        ))
    }
}

/// An attachment that no other command can change meanwhile.
pub struct Editor {
    pub attachment: Attachment,
    migrated: Migrated,
    _turn: Turn,
}

impl Editor {
    pub(super) fn new(attachment: Attachment, turn: Turn) -> Self {
        Self { attachment, migrated: Migrated::default(), _turn: turn }
    }

    pub fn open(root: &PinRoot, name: &str) -> Result<Self> {
        Self::open_with(root, name, OnTrial::Refuse)
    }

    pub(super) fn open_with(root: &PinRoot, name: &str, on_trial: OnTrial) -> Result<Self> {
        prerequisites::to_load()?;
        let turn = Turn::take(root, name)?;
        let migrated = migrate::pins(root, name, on_trial)?;
        Ok(Self { migrated, ..Self::new(Attachment::open(root, name)?, turn) })
    }

    /// What the operator should hear of the work so far.
    pub fn take_warnings(&mut self) -> Vec<Problem> {
        std::mem::take(&mut self.migrated.warnings)
    }

    /// Lets other commands have their turn.
    pub fn finish(self) -> Attachment {
        self.attachment
    }

    /// Swaps in another policy, keeping buckets, counters and bans.
    pub fn apply(&mut self, change: Change) -> Result<()> {
        self.attachment.refuse_during_trial()?;
        self.swap(change)
    }

    /// Swaps in this binary's program, with a table of another size if that is given.
    pub fn upgrade(&mut self, max_sources: Option<u32>) -> Result<()> {
        self.attachment.refuse_during_trial()?;
        self.swap(Change { max_sources, ..self.attachment.state.policy().clone().into() })
    }

    /// Makes the policy on trial permanent.
    pub fn confirm(root: &PinRoot, name: &str) -> Result<Self> {
        let mut editor = Self::open_with(root, name, OnTrial::Confirm)?;
        if editor.migrated.has_confirmed {
            return Ok(editor);
        }
        if editor.attachment.state.trial_left().is_none() {
            bail!(editor.nothing_to_confirm());
        }
        editor.swap(editor.attachment.state.policy().clone().into())?;
        // The trial's bans now stay, so a cluster may have them.
        editor.attachment.state.control().ban_changes.add(1);
        Ok(editor)
    }

    pub(super) fn swap(&mut self, change: Change) -> Result<()> {
        let swapped = self.load_and_swap(change).map(|state| self.attachment.state = state);
        let state = &self.attachment.state;
        state.control().changing_until.set(0);
        state.sweep()?;
        tc_setup::prune(&state.dir, state.manifest.tc_setup)?;
        clock::sleep_until(state.manifest.registry.settled_at());
        swapped
    }

    fn load_and_swap(&self, change: Change) -> Result<State> {
        let Attachment { interface, state, .. } = &self.attachment;
        // A command that was killed may have left a table or a pool half filled.
        state.sweep()?;
        // The old policy goes on using its tc setup until the swap.
        let wanted = change.tc_setup(&state.manifest);
        if !wanted.is_empty() {
            tc_setup::install(&state.dir, interface, wanted.union(state.manifest.tc_setup))?;
        }
        state.control().changing_until.set(clock::now() + LONGEST_CHANGE.as_nanos() as u64);
        let drained_at = clock::now() + LONGEST_DEBT_NANOSECONDS;
        let mut program = Program::next(state, change, TimeSource::Kernel)?;
        // A command that was killed may also have left its own change of rate still to come.
        clock::sleep_until(drained_at.max(state.manifest.registry.settled_at()));

        let is_resized = program.state.slots() != state.slots();
        let transfer = is_resized.then(|| Transfer::begin(state.view().table, &program.state));
        if !program.take_over()? {
            bail!(self.nothing_to_confirm());
        }
        if let Some(transfer) = transfer {
            transfer.finish(&program.state);
        }
        Ok(program.state)
    }

    fn nothing_to_confirm(&self) -> Problem {
        if self.attachment.is_on_trial() {
            return not_confirmed(&self.attachment.interface);
        }
        Problem::new(
            format!(
                "{} has no policy on trial; if it had one, the old policy has returned",
                self.attachment.interface
            ),
            "see what is in force with `limiter status`, and apply the new policy again",
        )
    }
}
