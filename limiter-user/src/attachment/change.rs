//! Puts another policy in force, or the same one in another program.

use anyhow::{Result, bail};

use super::{
    Change, Editor, Program, State, TimeSource, editor::Operation, prerequisites, resize::Transfer,
    tc_setup,
};
use crate::{bans::Uptime, kernel::bpf::clock};

impl Editor {
    /// Swaps in another policy, keeping buckets, counters and bans.
    pub fn apply(&mut self, change: Change) -> Result<()> {
        let state = &self.attachment.state;
        let is_on_trial_already = self.is_second_try(Operation::Change)
            && change.trial.is_some()
            && state.trial_left().is_some()
            && change.policy.changes_from(state.policy()).is_empty();
        if is_on_trial_already {
            return Ok(());
        }
        self.attachment.refuse_during_trial()?;
        self.perform(Operation::Change, |editor| editor.swap(change))
    }

    /// Swaps in this binary's program, with a table of another size if that is given.
    pub fn upgrade(&mut self, max_sources: Option<u32>) -> Result<()> {
        self.apply(Change { max_sources, is_upgrade: true, ..self.same_policy() })
    }

    pub(super) fn same_policy(&self) -> Change {
        self.attachment.state.policy().clone().into()
    }

    pub(super) fn swap(&mut self, change: Change) -> Result<()> {
        self.swap_in(change, |state, change| Program::next(state, change, TimeSource::Kernel))
    }

    /// Fails only if the old policy is still in force.
    pub(super) fn swap_in(
        &mut self,
        change: Change,
        load: impl FnOnce(&State, Change) -> Result<Program>,
    ) -> Result<()> {
        let swapped = self.prepare(change, load).and_then(|program| self.commit(program));
        self.remove_unused();
        swapped
    }

    fn prepare(
        &self,
        change: Change,
        load: impl FnOnce(&State, Change) -> Result<Program>,
    ) -> Result<Program> {
        prerequisites::kernel()?;
        let state = &self.attachment.state;
        // A command that was killed may have left a table or a pool half filled.
        state.sweep()?;
        let change = Change { has_narrow_bans: state.bans()?.has_narrow(Uptime::now())?, ..change };
        let tc_setup = change.tc_setup(&state.manifest);
        if !tc_setup.is_empty() {
            // The old policy goes on using its tc setup until the swap.
            let both = tc_setup.union(state.manifest.tc_setup);
            tc_setup::install(&state.dir, &self.attachment.interface, both)?;
        }
        let program = load(state, change)?;
        // A command that was killed may also have left its own change of rate still to come.
        clock::sleep_until(state.manifest.registry.settled_at());
        Ok(program)
    }

    fn commit(&mut self, mut program: Program) -> Result<()> {
        let state = &self.attachment.state;
        let is_resized = program.state.slots() != state.slots();
        let transfer = is_resized.then(|| Transfer::begin(state.view().table, &program.state));
        if !program.take_over()? {
            bail!(self.attachment.no_trial());
        }
        if let Some(transfer) = transfer {
            transfer.finish(&program.state);
        }
        program.warm_up();
        self.attachment.state = program.state;
        Ok(())
    }
}
