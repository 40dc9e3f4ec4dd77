//! How a packet goes on, by the actions of all the buckets that have let it through.

use bytemuck::Zeroable;

use crate::{
    layout::{
        counters::Reason,
        meter::{Action, ActionKind},
        plan::{MAX_BUCKETS, RulePlan},
        queueing::MOST_DEPTH,
    },
    opaque::{bounded, opaque},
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
    /// It does not wait, and neither does anything of its flow.
    pub skips_the_queue: bool,
    /// When it may leave, if it is to be queued.
    pub departure: u64,
    pub queueing: Queueing,
}

/// One for each bucket, each node, the sender and the flow.
const MOST_LEVELS: u32 = MAX_BUCKETS as u32 + MOST_DEPTH + 2;
const LEVEL_PLACES: usize = (MOST_LEVELS as usize + 1).next_power_of_two();

/// Its way down the tree of shares. Times are in nanoseconds.
#[repr(C)]
#[derive(Zeroable)]
pub struct Queueing {
    pub now: u64,
    /// What its time at any level is reckoned from.
    pub amount: u64,
    /// The shortest of its limits'.
    pub max_delay: u64,
    /// The longest backlog of any level, and whose limit that is for.
    pub longest: Hold,
    pub longest_for: Holder,
    /// That of the last level. Place zero stands for none.
    pub depth: u32,
    /// A sender's level has been reached.
    pub has_sender: bool,
    /// Some limit counts bytes.
    pub is_managed: bool,
    /// Of the limit in bytes that it waits longest for outside the tree.
    pub outside: Level,
    pub levels: [Level; LEVEL_PLACES],
}

#[repr(C)]
#[derive(Zeroable)]
pub struct Level {
    pub tag: u64,
    pub weight: u64,
    /// Under its own limit, and under its share of the level above. A backlog is negative while there
    /// is credit, and a pace is zero where nothing is near to holding it.
    pub own: Hold,
    pub share: Hold,
    /// Near or not. Zero unless the level above is being shared.
    pub pace_of_share: u64,
    pub holder: Holder,
    /// Of its [`Backlog`](crate::layout::queueing::Backlog), which may still be another's.
    pub index: u32,
    pub is_found: bool,
    pub kind: Kind,
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Hold {
    pub backlog: i64,
    pub pace: u64,
}

/// The limit that sets a level's pace.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Holder {
    /// Of the bucket. For a node, that of the customer's plan.
    pub position: u32,
    /// One more than the node's position in its file, or zero.
    pub node: u32,
}

#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq, Zeroable)]
pub enum Kind {
    /// A total or a customer, of which a flood cannot make up new ones.
    Named = 0,
    Node,
    /// A subnet, a destination or a source.
    Address,
    Flow,
}

impl Hold {
    pub const NONE: Self = Self { backlog: i64::MIN / 8, pace: 0 };
}

impl Level {
    /// By whichever of the two is tighter.
    #[inline(always)]
    pub fn hold(&self) -> Hold {
        Hold {
            backlog: self.own.backlog.max(self.share.backlog),
            pace: self.own.pace.max(self.share.pace),
        }
    }

    /// A flood would bring a fresh share with each packet. So an address or a flow gets a backlog only
    /// once it has had a packet admitted.
    #[inline(always)]
    pub fn is_newcomer(&self) -> bool {
        !self.is_found && matches!(self.kind, Kind::Address | Kind::Flow)
    }
}

impl Queueing {
    /// Those of its levels, from the top. The verifier needs a bound that is a constant too.
    #[inline(always)]
    pub fn depths(&self) -> impl Iterator<Item = u32> + use<> {
        let last = u64::from(self.depth);
        (1..MOST_LEVELS + 1).take_while(move |depth| opaque((*depth).into()) <= last)
    }

    #[inline(always)]
    pub fn level(&self, depth: u32) -> &Level {
        &self.levels[bounded::<LEVEL_PLACES>(depth)]
    }

    #[inline(always)]
    pub fn level_mut(&mut self, depth: u32) -> &mut Level {
        &mut self.levels[bounded::<LEVEL_PLACES>(depth)]
    }
}

impl Passage {
    #[inline(always)]
    pub fn begin(&mut self, rule: &RulePlan) {
        self.reason = rule.pass_reason;
        self.dscp_reason = Reason::WithinLimit;
        self.marks = Marks::default();
        self.headroom = Headroom::default();
        self.wait = 0;
        self.skips_the_queue = false;
        self.departure = 0;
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
