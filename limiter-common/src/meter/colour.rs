//! Colours a packet from the balances of its buckets.
//!
//! A three-colour meter is two plain buckets: the committed one, and an outer one that pays for
//! yellow and green packets alike. In RFC 2698 that is P. In RFC 2697 it is C and E together,
//! which fill at the committed rate until both are full.

use crate::layout::meter::{Colour, Role};

/// The tokens that a yellow packet can draw on.
#[inline(always)]
pub fn spare(role: Role, committed: i64, outer: i64) -> i64 {
    if role == Role::SingleRateOuter { outer - committed } else { outer }
}

#[inline(always)]
pub fn three_colour(role: Role, committed: i64, outer: i64, cost: i64) -> Colour {
    let has_spare = spare(role, committed, outer) >= cost;
    if committed >= cost && (has_spare || role == Role::SingleRateOuter) {
        Colour::Green
    } else if has_spare {
        Colour::Yellow
    } else {
        Colour::Red
    }
}
