//! Puts a loaded policy in force, in one step that cannot arrive late.
//!
//! Its clocks have to meet the old policy's at a time that is chosen beforehand. If it took over
//! after that time, a clock could step back and put every bucket in debt. So the change is first
//! offered with a deadline, and packets withdraw an offer that has run out.

use std::time::Duration;

use anyhow::{Result, bail};
use limiter_common::layout::control::Switch;

use super::{Program, Root, TimeSource};
use crate::{
    kernel::bpf::{
        clock,
        manifest::{RootManifest, program_dir},
        programs,
    },
    problem::Problem,
};

/// How long the first offer stands. Each further one stands twice as long.
const FIRST_OFFER: Duration = Duration::from_millis(3);
const OFFERS: u32 = 13;

/// From the deadline until the rates change. A packet that came just in time is done by then.
const LAST_PACKETS: Duration = Duration::from_millis(5);

/// The switch, as it stays for as long as an offer stands.
pub struct Offer(Switch);

impl Program {
    /// Gives false if the policy that it was loaded to follow was on trial, and has ended.
    pub fn take_over(&mut self) -> Result<bool> {
        for doublings in 0..OFFERS {
            let Some(offer) = self.offer(FIRST_OFFER * (1 << doublings))? else { return Ok(false) };
            if self.accept(offer) {
                // The change has been made, whether or not this works.
                let _ = self.skip_the_switch();
                return Ok(true);
            }
        }
        bail!(Problem::new(
            "the host is too busy: the new policy missed its deadline each time, and the old one stays",
            "try again, with a higher priority: `nice -n -20 limiter ...`",
        ))
    }

    /// Sets the clocks for a change that is made within `patience`.
    pub fn offer(&mut self, patience: Duration) -> Result<Option<Offer>> {
        if !self.is_in_place {
            // From here on, the root reads the switch.
            programs::set_steady(&self.state.dir, None)?;
        }
        let control = self.state.control();
        let now = || self.time.now(&self.state);
        let (offer, deadline) = loop {
            let seen = Switch(control.switch.get());
            let deadline = now() + patience.as_nanos() as u64;
            let has_ended = seen.has(Switch::ON_TRIAL) && now() >= control.trial_ends.get();
            if seen.generation() != self.follows || has_ended {
                return Ok(None);
            }
            control.offer_ends.set(deadline);
            let offered = Switch(seen.0 | Switch::OFFERED);
            // Packets that came before the offer cannot withdraw it, so it must be early itself.
            if control.switch.replace(seen.0, offered.0) && now() < deadline {
                break (Offer(offered), deadline);
            }
        };
        self.start(match self.time {
            TimeSource::Kernel => deadline + LAST_PACKETS.as_nanos() as u64,
            TimeSource::Scripted => now(),
        })?;
        Ok(Some(offer))
    }

    /// The one step. Gives false, having changed nothing, if the offer has been withdrawn.
    pub fn accept(&self, Offer(offered): Offer) -> bool {
        self.state.control().switch.replace(offered.0, self.prepare_switch().0)
    }

    /// Sets the end of any trial, and gives the switch that puts this policy in force.
    fn prepare_switch(&self) -> Switch {
        let control = self.state.control();
        let manifest = &self.state.manifest;
        let plans = control.switch.get() & Switch::SECOND_PLANS;
        let turned = if self.is_in_place { Switch::SECOND_PLANS } else { 0 };
        let mut next = u64::from(manifest.generation) | (plans ^ turned);
        if let Some(trial) = manifest.trial {
            control.trial_ends.set(trial.ends);
            next |= Switch::ON_TRIAL;
        }
        Switch(next)
    }

    /// Takes over together with a new root, which `attach_root` puts on the interface. That is for
    /// a policy that changes no rate, so that no moment is too late: the first, or one that only
    /// moves to this release's programs.
    pub(super) fn take_over_with<T>(
        &mut self,
        root: &mut Root,
        attach_root: impl FnOnce(&mut Root) -> Result<T>,
    ) -> Result<T> {
        let generation = self.state.manifest.generation;
        self.state.program_id = root.id;
        self.start(clock::now())?;
        RootManifest::pin(&program_dir(&self.state.dir, root.id), generation)?;
        self.skip_the_switch()?;
        if self.state.manifest.trial.is_some() {
            // The deadline must hold from the first packet on, even if this command is killed.
            self.state.control().switch.set(self.prepare_switch().0);
            return attach_root(root);
        }
        let attached = attach_root(root)?;
        self.state.control().switch.set(generation.into());
        Ok(attached)
    }

    /// Has the root jump straight to this policy, which saves each packet a few nanoseconds.
    fn skip_the_switch(&mut self) -> Result<()> {
        if self.state.manifest.environment.is_tc_mode {
            return Ok(());
        }
        let dir = self.state.dir.clone();
        let is_on_trial = self.state.manifest.trial.is_some();
        programs::set_steady(&dir, Some(self.xdp()?.fd()?).filter(|_| !is_on_trial))
    }
}
