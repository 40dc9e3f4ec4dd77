//! A policy as the data path reads it. A plan belongs to one loaded program, and is not stored.

use bytemuck::{Pod, Zeroable};

use crate::{
    classify::{bans::BanPlan, ranges::Ranges, rules::Classifier},
    layout::key::{Family, HashSecret, Keying},
    meter::{
        bucket::Bucket,
        clock::{Clock, Line},
        colour::Action,
    },
    pipeline::{drop_cache::Refused, flood_filter::FilterPlan},
    table::logs::{Pool, Window},
};

/// Buckets that one packet can be charged to: two for each limit, and one to count by source.
pub const MAX_BUCKETS: usize = 9;

/// A bucket's plan is found at its owner's number modulo this. Part of the pinned format.
pub const LIMIT_PLACES: usize = 2048;

pub const RULE_PLACES: usize = 128;

/// The plan of the rule that meters ARP, PPP control and neighbour discovery.
pub const CONTROL_RULE: u32 = 0;

/// Plans whose buckets hold nothing, so that what they refuse is counted by source.
pub const DENIED_RULE: u32 = 1;
pub const BANNED_RULE: u32 = 2;

/// The plan of the policy's first rule.
pub const FIRST_RULE: u32 = 3;

/// The fullness of a full bucket.
pub const FULL: i64 = 1 << 32;

/// Where a program runs.
pub mod hook {
    pub const XDP: u8 = 0;
    /// After XDP, for the rules that delay.
    pub const TC_INGRESS: u8 = 1;
    pub const TC_EGRESS: u8 = 2;
}

/// What one program does of a rule's work. An incoming delay is shared: XDP checks and tc charges.
pub mod part {
    pub const WHOLE: u8 = 0;
    /// Drop what is hopeless, and leave the rest uncharged and uncounted.
    pub const CHECK: u8 = 1;
    /// The whole, and then send the packet through the queue.
    pub const QUEUE: u8 = 2;
}

/// Constant for the life of a program, so the verifier deletes the code of unused features.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Settings {
    pub secret: HashSecret,
    /// Classes of source address, by family.
    pub sources: [Ranges; 2],
    pub classifier: Classifier,
    /// For the first rule.
    pub shortcut: FilterPlan,
    /// Has no sets in a policy without sliding windows.
    pub logs: Pool,
    /// Groups in the table, after the reserved ones.
    pub groups: u32,
    /// Some rule is layered.
    pub has_layers: u8,
    pub has_ethernet: u8,
    pub has_source_ranges: u8,
    /// Frames that reach no rule are never dropped.
    pub dry_run: u8,
    /// Time comes from [`crate::control::Control`], for tests.
    pub scripted_clock: u8,
    /// The first rule has a limit and takes every packet that is not allowed.
    pub is_plain: u8,
    /// Some rule looks at more than the source.
    pub has_flow_rules: u8,
    pub has_manual_bans: u8,
    pub has_automatic_bans: u8,
    /// Some action sets a DSCP or ECN.
    pub has_marks: u8,
    /// One of [`hook`].
    pub hook: u8,
    /// The row of frames that reach no rule.
    pub no_rule_row: u8,
}

/// A global variable, which the program reaches without a map lookup.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Plans {
    pub rules: [RulePlan; RULE_PLACES],
    /// By owner's place.
    pub buckets: [BucketPlan; LIMIT_PLACES],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct RulePlan {
    /// The first bucket's keying, repeated here so that a held source needs nothing else.
    pub keyings: Keyings,
    /// The first is per source, and its slot holds the source's counters.
    pub limit_ids: [u16; MAX_BUCKETS.next_power_of_two()],
    pub buckets: u8,
    pub row: u8,
    /// The reason for a packet that fits.
    pub pass_reason: u8,
    pub dry_run: u8,
    /// It needs [`crate::layers`].
    pub is_layered: u8,
    /// One of [`part`].
    pub part: u8,
    pub padding: [u8; 2],
    pub ban: BanPlan,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Keyings(pub [Keying; 3]);

impl Keyings {
    #[inline(always)]
    pub fn of(&self, family: u32) -> &Keying {
        const IPV4: u32 = Family::Ipv4 as u32;
        const IPV6: u32 = Family::Ipv6 as u32;
        match family {
            IPV4 => &self.0[0],
            IPV6 => &self.0[1],
            _ => &self.0[2],
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct BucketPlan {
    pub limit_id: u16,
    /// The reason for a packet that does not fit.
    pub drop_reason: u8,
    /// One bucket for all sources, in the owner's reserved slot.
    pub is_total: u8,
    /// Tokens become fullness by this shift and this factor, as BPF divides slowly.
    pub fullness_shift: u32,
    pub fullness_factor: u64,
    /// A refused source is put on hold if its balance is at most this, which leaves room for all
    /// the tokens that arrive meanwhile.
    pub cache_up_to: i64,
    pub bucket: Bucket,
    pub clock: Clock,
    pub keyings: Keyings,
    /// One of [`crate::meter::role`].
    pub role: u32,
    /// By colour.
    pub actions: [Action; 3],
    /// The debt that marked or delayed packets may run up before they are dropped too.
    pub overdraft: u64,
    /// Turns units into the nanoseconds that they take to accrue.
    pub time_to_accrue: Line,
    pub window: Window,
    /// What names the log of a bucket for all sources.
    pub total_hash: u64,
    /// One less than the packets or bytes between busy_slots. All ones in a bucket that is never shared.
    pub busy_mask: u64,
}

impl BucketPlan {
    #[inline(always)]
    pub fn refusal(&self, size: u32, may_hold: bool) -> Refused {
        let held_from_size = if self.bucket.cost_per_byte == 0 { 0 } else { size };
        Refused::new(self.drop_reason, may_hold.then_some(held_from_size))
    }
}
