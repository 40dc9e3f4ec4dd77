//! Changes to an attachment, made one at a time.

use std::time::Duration;

use anyhow::{Result, bail};
use limiter_common::pipeline::flood_filter::LONGEST_DEBT_NANOSECONDS;

use super::{
    Attachment, Change, PinRoot, Program, Root, State, TimeSource,
    lifecycle::not_confirmed,
    link, prerequisites,
    resize::Migration,
    tc_setup::{self, Dispatch},
    turn::Turn,
};
use crate::{kernel::bpf::clock, problem::Problem};

/// Without a root program, a confirmation this close to the end of a trial could come too late.
const LAST_CALL: Duration = Duration::from_millis(50);

/// How long the flood filter of an earlier release goes on admitting after it is told to pause.
const LAST_ADMISSIONS: Duration = Duration::from_millis(10);

/// If a change is killed, the flood filter resumes after this long.
const LONGEST_CHANGE: Duration = Duration::from_secs(60);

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
    _turn: Turn,
}

impl Editor {
    pub(super) fn new(attachment: Attachment, turn: Turn) -> Self {
        Self { attachment, _turn: turn }
    }

    pub fn open(root: &PinRoot, name: &str) -> Result<Self> {
        prerequisites::to_load()?;
        let turn = Turn::take(root, name)?;
        Ok(Self::new(Attachment::open(root, name)?, turn))
    }

    /// Lets other commands have their turn.
    pub fn finish(self) -> Attachment {
        self.attachment
    }

    /// Swaps in another policy, keeping buckets, counters and bans.
    pub fn apply(&mut self, change: Change) -> Result<()> {
        if !self.attachment.state.has_root() {
            self.upgrade(None)?;
        }
        self.attachment.refuse_during_trial()?;
        self.swap(change)
    }

    /// Swaps in this binary's program, with a table of another size if that is given.
    pub fn upgrade(&mut self, max_sources: Option<u32>) -> Result<()> {
        self.attachment.refuse_during_trial()?;
        self.swap(Change { max_sources, ..self.attachment.state.policy().clone().into() })
    }

    /// Makes the policy on trial permanent.
    pub fn confirm(&mut self) -> Result<()> {
        if self.attachment.state.trial_left().is_none() {
            bail!(self.nothing_to_confirm());
        }
        self.swap(self.attachment.state.policy().clone().into())?;
        // The trial's bans now stay, so a cluster may have them.
        self.attachment.state.control().ban_changes.add(1);
        Ok(())
    }

    pub(super) fn swap(&mut self, change: Change) -> Result<()> {
        let was_outdated = self.attachment.state.is_outdated();
        let swapped = self.load_and_swap(change).map(|state| self.attachment.state = state);
        let Attachment { interface, state, .. } = &self.attachment;
        state.control().changing_until.set(0);
        state.sweep()?;
        if was_outdated && !state.is_outdated() {
            tc_setup::install(&state.dir, interface, state.manifest.tc_setup, Dispatch::Best)?;
        }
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
            let dispatch = if state.is_outdated() { Dispatch::ByFilter } else { Dispatch::Best };
            tc_setup::install(
                &state.dir,
                interface,
                wanted.union(state.manifest.tc_setup),
                dispatch,
            )?;
        }
        state.control().changing_until.set(clock::now() + LONGEST_CHANGE.as_nanos() as u64);
        let drained_at =
            clock::now() + LONGEST_DEBT_NANOSECONDS + LAST_ADMISSIONS.as_nanos() as u64;
        let root = (!state.has_root()).then(|| Root::load(&state.dir, TimeSource::Kernel));
        let root = root.transpose()?;
        let mut program = Program::next(state, change, TimeSource::Kernel)?;
        // A command that was killed may also have left its own change of rate still to come.
        clock::sleep_until(drained_at.max(state.manifest.registry.settled_at()));

        let migration =
            (!program.state.manifest.environment.has_the_table_of(&state.manifest.environment))
                .then(|| Migration::begin(state, &program.state));
        let has_taken_over = match root {
            None => program.take_over()?,
            Some(root) => self.put_root_on_link(root, &mut program)?,
        };
        if !has_taken_over {
            bail!(self.nothing_to_confirm());
        }
        if let Some(migration) = migration {
            migration.finish(&program.state);
        }
        // The program of an earlier release imposes bans to the last, and marks none.
        program.state.bans()?.mark_automatic(clock::now())?;
        Ok(program.state)
    }

    /// Replaces the program of a release that had no root, by one with the same policy. This is
    /// the only change that the interface's driver sees.
    fn put_root_on_link(&self, mut root: Root, program: &mut Program) -> Result<bool> {
        let state = &self.attachment.state;
        if state.trial_left().is_some_and(|left| left < LAST_CALL) {
            return Ok(false);
        }
        program.take_over_with(&mut root, |root| link::swap(root.xdp_mut()?, &state.dir))?;
        Ok(true)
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
