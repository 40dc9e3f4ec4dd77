//! The small XDP program that stays on the interface, and hands each packet to the policy in force.

use std::path::Path;

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    programs::{SchedClassifier, Xdp},
};
use bytemuck::Zeroable;
use limiter_common::layout::plan::Settings;

use crate::kernel::bpf::object::{self, ANCHOR_PROGRAM, ROOT_PROGRAM, TC_PROGRAMS, XDP_PROGRAMS};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeSource {
    Kernel,
    /// Whatever a test writes to the control map.
    Scripted,
}

pub struct Root {
    ebpf: Ebpf,
    pub(super) id: u32,
}

impl Root {
    /// Also pins the array that policies' programs go in, so it comes before the first of them.
    pub fn load(dir: &Path, time: TimeSource) -> Result<Self> {
        let scripted_clock = time == TimeSource::Scripted;
        let settings = Settings { scripted_clock, ..Settings::zeroed() };
        let mut ebpf = object::load_dispatchers(dir, XDP_PROGRAMS, &settings)?;
        let id = object::xdp(&mut ebpf, ROOT_PROGRAM)?.info()?.id();
        Ok(Self { ebpf, id })
    }

    /// What stands for the root in tc mode.
    pub(super) fn load_anchor(dir: &Path) -> Result<Self> {
        let mut ebpf = object::load_dispatchers(dir, TC_PROGRAMS, &Settings::zeroed())?;
        let id = object::classifier(&mut ebpf, ANCHOR_PROGRAM)?.info()?.id();
        Ok(Self { ebpf, id })
    }

    pub(super) fn anchor(&mut self) -> Result<&mut SchedClassifier> {
        object::classifier(&mut self.ebpf, ANCHOR_PROGRAM)
    }

    pub fn xdp(&self) -> Result<&Xdp> {
        Ok(self.ebpf.program(ROOT_PROGRAM).context("the object has no root program")?.try_into()?)
    }

    pub fn xdp_mut(&mut self) -> Result<&mut Xdp> {
        object::xdp(&mut self.ebpf, ROOT_PROGRAM)
    }
}
