//! What keeps an attached policy from being enforced.

use anyhow::Result;

use super::Attachment;
use crate::{kernel::bpf::cpus, problem::Problem};

impl Attachment {
    pub fn damage(&self) -> Result<Option<Problem>> {
        match self.missing_cpus()? {
            None => self.tc_damage(),
            found => Ok(found),
        }
    }

    /// Earlier releases took the number of possible CPUs for the highest of their numbers.
    fn missing_cpus(&self) -> Result<Option<Problem>> {
        let (interface, places) = (&self.interface, self.state.cpus.iter().len());
        Ok((places < cpus::places()? as usize).then(|| {
            Problem::new(
                format!("{interface} is not protected on CPUs from number {places} on"),
                format!("run `limiter detach {interface}`, and attach again"),
            )
        }))
    }
}
