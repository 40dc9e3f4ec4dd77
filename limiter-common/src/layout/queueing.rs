//! What limits that delay remember of their backlogs. Times are in nanoseconds.

use bytemuck::{NoUninit, Pod, Zeroable};

use super::word::{Shared, Word};

/// Backlogs that totals, senders and flows hash to.
pub const HASHED_BACKLOGS: u32 = 1 << 18;

/// Each node of a network has one of these places in each direction. They follow the others.
pub const NODE_PLACES: u32 = 1 << 15;

pub const BACKLOGS: u32 = HASHED_BACKLOGS + 2 * NODE_PLACES;

/// The most nodes above a customer.
pub const MOST_DEPTH: u32 = 8;

/// A *pace* is the time that a byte takes, or a packet under a rate in packets. It is in
/// nanoseconds, with this many bits after the point.
pub const PACE_BITS: u32 = 16;

/// Where a bucket stands in the tree of shares.
#[repr(u32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit, Zeroable)]
pub enum Tier {
    /// Nowhere. Its packets wait in the order in which they came, if at all.
    #[default]
    Outside = 0,
    /// Senders share it.
    Shared,
    /// One sender's flows share it.
    Own,
}

/// All zero in a limit that does not delay.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, NoUninit, Zeroable)]
pub struct QueuePlan {
    /// In nanoseconds.
    pub max_delay: u64,
    /// That of the limit's own rate.
    pub pace: u64,
    pub tier: Tier,
    /// One if it counts bytes, so that each flow has a backlog, which is kept short.
    pub is_managed: u32,
}

impl QueuePlan {
    /// Whether a packet waits for its flow's backlog, and not for this bucket's debt.
    #[inline(always)]
    pub fn leaves_the_wait_to_flows(&self) -> bool {
        self.tier != Tier::Outside && self.is_managed != 0
    }
}

/// One level of the tree: a shared limit, a node, a sender or a flow.
#[repr(C)]
#[derive(Zeroable)]
pub struct Backlog {
    /// The hash of whose it is.
    pub tag: Word,
    /// When all that it has sent would have left, at its share of the level above.
    pub ends_at: Word,
    /// The same at a node's own rate. For a flow, the departure of its last packet.
    pub own_ends_at: Word,
    /// Since when a flow's has been over its target, or zero.
    pub long_since: Word,
    /// How it is shared: a [`Steering`](crate::sharing::pace::Steering), and when that was set.
    pub divisor: Word,
    pub lead: Word,
    /// In a flow, which nothing shares, when it last had a backlog.
    pub steered_at: Word,
    /// As `ends_at`, for all below it that have no backlog of their own yet.
    pub newcomers_end_at: Word,
}

// SAFETY: every field is a word.
unsafe impl Shared for Backlog {}

/// What a link adds to each IP packet. All zero if nothing is counted.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Framing {
    pub overhead: u32,
    /// The fewest bytes of a frame.
    pub mpu: u32,
    /// So many of a frame's bytes take so many on the line.
    pub cell_payload: u32,
    pub cell_size: u32,
    /// Not zero if the last cell is padded.
    pub pads_cells: u32,
    /// Not zero if any of the others is.
    pub is_counted: u32,
}

impl Framing {
    /// The bytes on the line, for IP packets of `size` bytes in all.
    #[inline(always)]
    pub fn size_of(&self, size: u32, segments: u32) -> u32 {
        if self.is_counted == 0 {
            return size;
        }
        let segments = segments.max(1);
        let frame = (size.div_ceil(segments) + self.overhead).max(self.mpu);
        let cells = (frame + self.cell_payload - 1).checked_div(self.cell_payload).unwrap_or(0);
        segments
            * match self.pads_cells {
                0 => frame + cells * (self.cell_size - self.cell_payload),
                _ => cells * self.cell_size,
            }
    }
}
