//! What an attachment has room for, and the memory that this takes.

use limiter_common::layout::log::Pool;

use crate::{
    attachment::State,
    kernel::bpf::connections::bytes_of,
    plan::{FloodMemory, View},
};

pub struct Memory {
    pub slots: u32,
    /// Every CPU that could ever be plugged in has counters and caches.
    pub cpus: u64,
    pub bytes_of_cpus: u64,
    pub floods: FloodMemory,
    pub has_recent_sources: bool,
    /// Zero, unless they are tracked.
    pub bytes_of_connections: u64,
    pub logs: Pool,
    pub queue_length: u32,
}

impl Memory {
    pub fn of(state: &State) -> Self {
        let View { cpus, busy_slots, sharing, .. } = state.view();
        let count = cpus.iter().len();
        let flood_logs = sharing.map_or(0, |sharing| size_of_val(sharing.logs));
        let tc_setup = state.manifest.tc_setup;
        Self {
            slots: state.slots(),
            cpus: count as u64,
            bytes_of_cpus: (count * cpus.bytes_each() + size_of_val(busy_slots) + flood_logs)
                as u64,
            floods: state.manifest.environment.flood_memory,
            has_recent_sources: state.has_recent_sources(),
            bytes_of_connections: tc_setup.tracking.rooms().iter().copied().map(bytes_of).sum(),
            logs: state.manifest.logs,
            queue_length: tc_setup.queue_length,
        }
    }
}
