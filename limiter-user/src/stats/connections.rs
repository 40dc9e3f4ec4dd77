//! How full the table of connections is.

use anyhow::Result;
use limiter_common::{connections::Room, layout::connections::CONNECTIONS};
use serde::Serialize;

use crate::{attachment::State, kernel::now};

#[derive(Clone, Copy, Serialize)]
pub struct ConnectionReport {
    /// For each of the two kinds.
    pub room: u32,
    pub opened: u64,
    /// Nothing, unless a rule asks for `established`.
    pub accepted: Option<u64>,
    /// How often a connection has found no room.
    pub overflows: u64,
}

impl ConnectionReport {
    /// Nothing, unless connections are tracked.
    pub fn of(state: &State) -> Result<Option<Self>> {
        Ok(state.connections()?.map(|table| Self {
            room: CONNECTIONS,
            opened: table.count(Room::Opened, now()).unwrap_or(0),
            accepted: table.count(Room::Accepted, now()),
            overflows: table.state().overflows.get(),
        }))
    }
}
