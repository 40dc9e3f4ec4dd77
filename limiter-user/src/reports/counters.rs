//! An attachment's counters, its worst sources and its bans.

use anyhow::Result;
use serde::Serialize;

use crate::{
    attachment::{Attachment, Queue},
    bans::Uptime,
    stats::{BanReport, Order, Report},
};

#[derive(Serialize)]
pub struct CountersReport<'a> {
    pub interface: &'a str,
    pub dry_run: bool,
    #[serde(flatten)]
    pub traffic: Report,
    pub bans: Vec<BanReport>,
    pub queue: Option<Queue>,
    #[serde(skip)]
    pub has_customers: bool,
    /// How many sources were asked for.
    #[serde(skip)]
    pub top: usize,
}

impl<'a> CountersReport<'a> {
    pub fn of(attachment: &'a Attachment, top: usize, order: Order) -> Result<Self> {
        let state = &attachment.state;
        Ok(Self {
            interface: &attachment.interface.name,
            dry_run: state.policy().dry_run,
            queue: attachment.queue()?,
            traffic: Report::sorted(state, top, order),
            bans: BanReport::all(state, Uptime::now())?,
            has_customers: state.policy().customers.is_some(),
            top,
        })
    }
}
