//! Notices what others have done to the tc setup.

use anyhow::Result;

use super::{QueueKind, acting_serial, filters, has_selector, queues, tcx};
use crate::{
    attachment::Attachment,
    kernel::{bpf::programs, device::tc::Filter},
    policy::Direction,
    problem::Problem,
};

impl Attachment {
    /// Says so if a part was removed, or if something runs first that could accept packets unseen.
    pub(in crate::attachment) fn tc_damage(&self) -> Result<Option<Problem>> {
        let setup = self.state.manifest.tc_setup;
        let interface = &self.interface;
        for way in Direction::WAYS.into_iter().filter(|way| setup.has(*way)) {
            let (fault, repair) = if !self.is_whole(way)? {
                ("limiter's tc programs or its queue were removed".into(), "puts them back")
            } else if let Some(other) = self.ahead_of_dispatcher(way)? {
                let fault = format!("{other} runs before limiter on {way}, and can hide packets");
                (fault, "puts limiter first, and the other then gets what limiter passes")
            } else {
                continue;
            };
            let command = if self.state.trial_left().is_some() { "confirm" } else { "upgrade" };
            return Ok(Some(Problem::new(
                format!("{interface} is not protected: {fault}"),
                format!("`limiter {command} {interface}` {repair}"),
            )));
        }
        Ok(None)
    }

    /// What runs between the egress dispatcher and its selector. A packet that it accepts has been
    /// held to the rate, and misses the queue.
    pub(in crate::attachment) fn ahead_of_selector(&self) -> Result<Option<String>> {
        let way = Direction::Egress;
        let device = self.interface.index;
        let own = tcx::acting_program(&self.state.dir, way)?;
        if own.is_none() || self.queue_kind(way) != Some(QueueKind::Ifb) {
            return Ok(None);
        }
        let programs = programs::on_tcx(device, way).unwrap_or_default();
        match programs.into_iter().find(|id| Some(*id) != own) {
            Some(other) => Ok(Some(tcx_program(other))),
            None => filter_ahead_of(Filter::Selector, device, way),
        }
    }

    /// Whether there are tcx programs that this process may not list.
    pub(in crate::attachment) fn is_order_unknown(&self) -> bool {
        let has_link = |way| matches!(tcx::acting_program(&self.state.dir, way), Ok(Some(_)));
        Direction::WAYS.into_iter().any(has_link) && !tcx::is_offered(self.interface.index)
    }

    fn is_whole(&self, way: Direction) -> Result<bool> {
        let dir = &self.state.dir;
        let device = self.interface.index;
        let has_tcx = acting_serial(dir, way)? != 0;
        let queue = self.queue_kind(way);
        let present = filters::present(device, way)?;
        let has_dispatcher = match has_tcx {
            true => tcx::acting_program(dir, way)?.is_some(),
            false => present.contains(&(Filter::Dispatcher as u32)),
        };
        let has_queue = match queue {
            None => true,
            Some(kind) => {
                queues::is_whole(device, kind)?
                    && (!has_selector(has_tcx, queue)
                        || present.contains(&(Filter::Selector as u32)))
            }
        };
        Ok(has_dispatcher && has_queue && self.state.is_switched_on())
    }

    fn ahead_of_dispatcher(&self, way: Direction) -> Result<Option<String>> {
        let own = tcx::acting_program(&self.state.dir, way)?;
        let device = self.interface.index;
        // The list needs a capability that readers may lack.
        let programs = programs::on_tcx(device, way).unwrap_or_default();
        let mut ahead = programs.into_iter().take_while(|id| Some(*id) != own);
        // During a change, the next dispatcher is there before it acts.
        let next = tcx::next_program(&self.state.dir, way)?;
        match ahead.find(|id| Some(*id) != next) {
            Some(other) => Ok(Some(tcx_program(other))),
            None if own.is_some() => Ok(None),
            None => filter_ahead_of(Filter::Dispatcher, device, way),
        }
    }
}

fn filter_ahead_of(own: Filter, device: u32, way: Direction) -> Result<Option<String>> {
    let first = filters::present(device, way)?.first().copied();
    Ok(first
        .filter(|handle| *handle != own as u32)
        .map(|handle| format!("the tc filter with handle {handle:#x}")))
}

fn tcx_program(id: u32) -> String {
    format!("the tcx program {:?} (id {id})", programs::name_of(id))
}
