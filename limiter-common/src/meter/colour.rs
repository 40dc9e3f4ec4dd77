//! Colours a packet from the balances of its buckets, and says what is done about each colour.
//!
//! A three-colour meter is two plain buckets: the committed one, and an outer one that pays for
//! yellow and green packets alike. In RFC 2698 that is P. In RFC 2697 it is C and E together,
//! which fill at the committed rate until both are full.

use bytemuck::{Pod, Zeroable};

/// A meter of two colours gives only green and red.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Colour {
    Green,
    Yellow,
    Red,
}

/// What a bucket is to its meter.
pub mod role {
    pub const ALONE: u32 = 0;
    /// Judged together with the bucket after it.
    pub const COMMITTED: u32 = 1;
    pub const SINGLE_RATE_OUTER: u32 = 2;
    pub const TWO_RATE_OUTER: u32 = 3;
}

/// The tokens that a yellow packet can draw on.
#[inline(always)]
pub fn spare(role: u32, committed: i64, outer: i64) -> i64 {
    if role == role::SINGLE_RATE_OUTER { outer - committed } else { outer }
}

#[inline(always)]
pub fn three_colour(role: u32, committed: i64, outer: i64, cost: i64) -> Colour {
    let has_spare = spare(role, committed, outer) >= cost;
    if committed >= cost && (has_spare || role == role::SINGLE_RATE_OUTER) {
        Colour::Green
    } else if has_spare {
        Colour::Yellow
    } else {
        Colour::Red
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Action {
    pub kind: u8,
    pub dscp: u8,
    /// What a packet is counted as if this lets it through. Of several, the highest counts.
    pub reason: u8,
    pub padding: u8,
}

impl Action {
    pub const PASS: u8 = 0;
    pub const DROP: u8 = 1;
    pub const DSCP: u8 = 2;
    pub const ECN: u8 = 3;
    pub const DELAY: u8 = 4;
}
