//! The constants of a limit's meter. The arithmetic on them is in the `meter` folder.

use bytemuck::{NoUninit, Pod, Zeroable};

use super::counters::Reason;

/// Every quantity is in the limit's own fixed-point units.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Bucket {
    pub capacity: u64,
    pub cost_per_packet: u64,
    pub cost_per_byte: u64,
    /// The balance that admits a packet of any cost. It is the capacity in a strict bucket, as a
    /// larger packet could otherwise never pass, and the least unit in a loose one.
    pub always_enough: u64,
}

/// A reading that grows in a straight line: `offset + now × (whole + fraction / 2⁶⁴)`, wrapping.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Line {
    pub offset: u64,
    pub whole: u64,
    pub fraction: u64,
}

/// Two lines that meet at `switch_at`. A new policy keeps the old rate until a moment after it
/// takes over, so that both agree on the reading at the hand-over.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Clock {
    pub switch_at: u64,
    pub after: Line,
    pub before: Line,
}

/// At most `count` packets in any `nanoseconds`. `count` is zero in a limit that is no window.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Window {
    pub count: u64,
    pub nanoseconds: u64,
    /// A refusal goes in the drop cache only if the source has longer than this to wait.
    pub cache_beyond: u64,
    /// One if its rule is in a dry run. Its logs then have no weight.
    pub is_dry: u64,
}

/// What a bucket is to its meter.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, Zeroable)]
pub enum Role {
    Alone = 0,
    /// The first bucket of a three-colour meter, judged together with the one after it.
    Committed,
    SingleRateOuter,
    TwoRateOuter,
}

/// A meter of two colours gives only green and red.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Colour {
    Green,
    Yellow,
    Red,
}

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, Zeroable)]
pub enum ActionKind {
    Pass = 0,
    Drop,
    Dscp,
    Ecn,
    Delay,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, NoUninit, Zeroable)]
pub struct Action {
    pub kind: ActionKind,
    pub dscp: u8,
    /// What a packet is counted as if this lets it through. Of several, the highest counts.
    pub reason: Reason,
    pub padding: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, NoUninit, Zeroable)]
pub struct Actions {
    pub green: Action,
    pub yellow: Action,
    pub red: Action,
}

impl Actions {
    #[inline(always)]
    pub fn on(&self, colour: Colour) -> Action {
        match colour {
            Colour::Green => self.green,
            Colour::Yellow => self.yellow,
            Colour::Red => self.red,
        }
    }
}
