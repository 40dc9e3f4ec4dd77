//! A policy and the memory of its data path, whether that runs in the kernel or offline.

use limiter_common::{
    layout::{
        busy_slots::BusySlots,
        sharing::{FloodLog, KnownLine, Sharing},
        survey::{SampleSlot, Survey},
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
    /// Absent until some policy has told known sources from the rest.
    pub sharing: Option<SharingView<'a>>,
    /// These two can be absent under the programs of an earlier release.
    pub known: Option<KnownView<'a>>,
    pub survey: Option<SurveyView<'a>>,
}

#[derive(Clone, Copy)]
pub struct KnownView<'a> {
    pub lines: &'a [KnownLine],
    /// Empty under those programs.
    pub histories: &'a [KnownLine],
}

#[derive(Clone, Copy)]
pub struct SurveyView<'a> {
    pub state: &'a Survey,
    pub samples: &'a [SampleSlot],
}

#[derive(Clone, Copy)]
pub struct SharingView<'a> {
    pub state: &'a Sharing,
    /// By CPU.
    pub logs: &'a [FloodLog],
}
