//! What keeps an attached policy from being enforced.

use anyhow::Result;

use super::Attachment;
use crate::{
    counters::Totals,
    kernel::{bpf::cpus, device::Mode},
    problem::Problem,
};

/// A device's own count can lag behind, so a few may be from before the attach.
const MOST_UNSEEN: u64 = 100;

impl Attachment {
    pub fn damage(&self) -> Result<Option<Problem>> {
        match self.missing_cpus()?.or_else(|| self.bypassed_by_driver()) {
            None => self.tc_damage(),
            found => Ok(found),
        }
    }

    /// [`Self::damage`], unless that is only the trace of a change since the state was opened.
    pub fn lasting_damage(&self) -> Result<Option<Problem>> {
        Ok(self.damage()?.filter(|_| self.state.is_in_force()))
    }

    /// A driver may take a program and never run it, as virtio_net does with big packets.
    fn bypassed_by_driver(&self) -> Option<Problem> {
        let interface = &self.interface;
        let state = &self.state;
        let before = state.control().received_at_attach.get().checked_sub(1)?;
        let unseen = interface.received.saturating_sub(before);
        let is_bypassed =
            self.mode == Mode::Native && unseen >= MOST_UNSEEN && self.incoming_packets() == 0;
        is_bypassed.then(|| {
            Problem::new(
                format!("{interface} is not protected: its driver has shown limiter none of {unseen} packets"),
                format!("run `limiter detach {interface}`, and attach again with --mode generic or --mode tc"),
            )
        })
    }

    fn incoming_packets(&self) -> u64 {
        let totals = Totals::read(&self.state.cpus);
        let rules = &self.state.manifest.registry.rules;
        let outgoing = rules.iter().filter(|rule| !rule.id.direction.is_ingress());
        let outgoing: u64 = outgoing.map(|rule| totals.row(rule.row).packets()).sum();
        totals.counts().packets().saturating_sub(outgoing)
    }

    /// A packet passes on a CPU that the pinned counters have no place for.
    fn missing_cpus(&self) -> Result<Option<Problem>> {
        let interface = &self.interface;
        let places = self.state.cpus.iter().len();
        Ok((places < cpus::places()? as usize).then(|| {
            Problem::new(
                format!("{interface} is not protected on CPUs from number {places} on"),
                format!("run `limiter detach {interface}`, and attach again"),
            )
        }))
    }
}
