//! Why frames pass or drop, and the counters for that.

use bytemuck::{NoUninit, Zeroable};

use super::word::Word;

/// Columns of the pinned counters, so the numbers never change.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, NoUninit, Zeroable)]
pub enum Reason {
    WithinLimit = 0,
    Allowed = 1,
    Control = 2,
    NotIp = 3,
    /// No rule matched, or one with no limit did.
    Unlimited = 4,
    GreenDscp = 5,
    YellowPassed = 6,
    YellowDscp = 7,
    /// Over a limit, or red, and passed all the same.
    ExcessPassed = 8,
    ExcessDscp = 9,
    Ecn = 10,
    Delayed = 11,
    /// It answers a connection that this host opened.
    Reply = 12,
    /// It is of a light flow, and left ahead of a backlog.
    SentAhead = 13,
    /// What a rule in a dry run would have done. The packet is also counted for what became of it.
    WouldPass = 14,

    SourceLimit = 16,
    ControlLimit = 17,
    Malformed = 18,
    /// Time after time, another CPU took the last tokens just ahead of it.
    Contended = 19,
    /// Would have been dropped, and the whole policy is in a dry run.
    DryRun = 20,
    SubnetLimit = 21,
    TotalLimit = 22,
    Denied = 23,
    Banned = 24,
    /// It matched a rule that drops all that it matches.
    DropRule = 25,
    /// Over the limit for packets that cannot be told from those of a rule that restricts.
    UnreadableLimit = 26,
    FlowLimit = 27,
    DestinationLimit = 28,
    CustomerLimit = 29,
    /// Over the rate of a node above its customer.
    NodeLimit = 30,
    /// As [`Self::WouldPass`].
    WouldDrop = 31,
}

pub const REASONS: usize = 32;

/// Reasons from this column on count as dropped.
pub const FIRST_DROP: u8 = 16;

impl Reason {
    #[inline(always)]
    pub fn is_drop(self) -> bool {
        self as u8 >= FIRST_DROP
    }

    #[inline(always)]
    pub fn is_of_a_dry_rule(self) -> bool {
        matches!(self, Self::WouldPass | Self::WouldDrop)
    }

    #[inline(always)]
    pub fn is_of_a_shared_limit(self) -> bool {
        matches!(
            self,
            Self::SubnetLimit | Self::DestinationLimit | Self::TotalLimit | Self::NodeLimit
        )
    }
}

#[repr(C)]
#[derive(Default, Zeroable)]
pub struct Tally {
    pub packets: Word,
    pub bytes: Word,
}

impl Tally {
    /// Counts one frame in a tally that only this CPU writes.
    #[inline(always)]
    pub fn bump(&self, packets: u64, size: u32) {
        self.packets.bump(packets);
        self.bytes.bump(size.into());
    }

    #[inline(always)]
    pub fn add(&self, packets: u64, bytes: u64) {
        self.packets.add(packets);
        self.bytes.add(bytes);
    }

    #[inline(always)]
    pub fn clear(&self) {
        self.packets.set(0);
        self.bytes.set(0);
    }
}
