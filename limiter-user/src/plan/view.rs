//! A policy and the memory of its data path, whether that runs in the kernel or offline.

use limiter_common::{
    layout::{
        busy_slots::BusySlots,
        sharing::{FloodLog, KnownLine, Sharing},
    },
    table::{TableSlice, logs::LogSlices},
};

use super::{Environment, Registry};
use crate::{counters::Cpus, policy::Policy};

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub policy: &'a Policy,
    pub registry: &'a Registry,
    pub environment: &'a Environment,
    pub table: TableSlice<'a>,
    pub cpus: &'a Cpus,
    pub busy_slots: &'a [BusySlots],
    pub logs: LogSlices<'a>,
    /// Absent until some policy has had a use for known sources.
    pub sharing: Option<SharingView<'a>>,
}

#[derive(Clone, Copy)]
pub struct SharingView<'a> {
    pub state: &'a Sharing,
    pub known: &'a [KnownLine],
    /// By CPU.
    pub logs: &'a [FloodLog],
}
