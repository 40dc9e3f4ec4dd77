//! How a packet goes on, by the actions of all the buckets that have let it through.

use bytemuck::Zeroable;

use crate::{
    layout::{
        counters::Reason,
        meter::{Action, ActionKind},
        plan::RulePlan,
    },
    parse::marking::Marks,
    pipeline::share::floors::Headroom,
};

#[repr(C)]
#[derive(Zeroable)]
pub struct Passage {
    /// What it is counted as.
    pub reason: Reason,
    /// The reason of the action that chose the DSCP.
    dscp_reason: Reason,
    pub marks: Marks,
    pub headroom: Headroom,
    /// The longest that any of its buckets delays it.
    pub wait: u64,
    /// When it may leave, if it is to be queued.
    pub departure: u64,
    pub queueing: Queueing,
}

/// What all of its backlogs together make of it.
#[repr(C)]
#[derive(Zeroable)]
pub struct Queueing {
    /// The longest of them.
    pub longest: u64,
    /// The hash of its flow, and what that flow has lately sent, as a time.
    pub flow: u64,
    pub flow_owes: u64,
    /// The most that it costs, and may owe, under any of them.
    pub light_cost: u64,
    pub light_allowance: u64,
    pub is_light: bool,
    /// Whether the rest is set.
    pub meets_backlog: bool,
}

impl Passage {
    #[inline(always)]
    pub fn begin(&mut self, rule: &RulePlan) {
        self.reason = rule.pass_reason;
        self.dscp_reason = Reason::WithinLimit;
        self.marks = Marks::default();
        self.headroom = Headroom::default();
        self.wait = 0;
        self.departure = 0;
        self.queueing.is_light = true;
        self.queueing.meets_backlog = false;
    }

    #[inline(always)]
    pub fn delay_by_at_least(&mut self, wait: u64) {
        self.wait = self.wait.max(wait);
    }

    #[inline(always)]
    pub fn note(&mut self, action: Action) {
        self.reason = self.reason.max(action.reason);
        if action.kind == ActionKind::Ecn {
            self.marks = self.marks.with_congestion();
        } else if action.kind == ActionKind::Dscp && action.reason >= self.dscp_reason {
            self.dscp_reason = action.reason;
            self.marks = self.marks.with_dscp(action.dscp);
        }
    }
}
