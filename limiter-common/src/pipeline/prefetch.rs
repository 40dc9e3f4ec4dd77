//! Loads the cache lines that a packet will need all at once, so that their misses overlap.
//!
//! Which lines those are depends on what the first of them holds. But a flood's packets are alike, so
//! each is taken to need what the last one on this CPU did. A wrong guess only wastes a load.

use bytemuck::Zeroable;

use super::{Host, Work, share};
use crate::{layout::sharing::line_of, table::Table};

/// What the last packet needed.
#[repr(C, align(4))]
#[derive(Clone, Copy, Zeroable)]
pub(super) struct Forecast {
    pub reached_table: bool,
    pub read_known_line: bool,
    pub counted_a_drop: bool,
    /// Lets one store clear them all.
    padding: bool,
}

/// BPF has no prefetch instruction, but a load that nothing waits for is as good.
#[inline(always)]
pub(super) fn lines_of_source(host: &impl Host, work: &mut Work) -> Option<()> {
    let (table, forecast) = (Table(host), work.forecast);
    work.forecast = Forecast::zeroed();
    if share::applies(host, work.rule) && forecast.read_known_line {
        host.known_line(line_of(share::hash_source(host, work)))?.0[0].own();
    }
    if forecast.reached_table {
        table.prefetch(work.hash);
    }
    if forecast.counted_a_drop {
        host.blameless_drops(table.home(work.hash))?.own();
    }
    Some(())
}
