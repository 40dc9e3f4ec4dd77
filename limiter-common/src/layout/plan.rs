//! A policy as the data path reads it.

use bytemuck::{NoUninit, Pod, Zeroable};

use super::{
    bans::BanScope,
    classifier::{Classifier, Ranges},
    counters::Reason,
    customers::{AccountPlan, CustomerTables},
    key::{Address, Family, HashSecret, KeyHash, Keying, LimitId, Shape},
    log::Pool,
    meter::{Actions, Bucket, Clock, Line, Role, Window},
    queueing::{Framing, QueuePlan},
    sharing::{FloorPlan, Guard},
    slot::LIMIT_PLACES,
};
use crate::opaque::bounded;

/// Buckets that one packet can be charged to: two for each limit, and one to count by source.
pub const MAX_BUCKETS: usize = 9;

/// The length of an array with an item for each of them. The verifier follows a mask best.
pub const BUCKET_PLACES: usize = MAX_BUCKETS.next_power_of_two();

/// The most buckets of a rule that the hot route meters.
pub const HOT_BUCKETS: usize = 4;

pub const RULE_PLACES: usize = 128;

/// The plan of the rule that meters ARP, PPP control and neighbour discovery.
pub const CONTROL_RULE: u32 = 0;

/// Plans whose buckets hold nothing, so that what they refuse is counted by source.
pub const DENIED_RULE: u32 = 1;
pub const BANNED_RULE: u32 = 2;

/// The plan for DHCP and the like, where a deny list or a rule would drop them with all the rest.
pub const UPKEEP_RULE: u32 = 3;

/// The plan for packets that might have matched a rule that restricts, had they been readable.
pub const UNREADABLE_RULE: u32 = 4;

/// The plan for packets that match no rule.
pub const UNMATCHED_RULE: u32 = 5;

/// The plan of the policy's first rule.
pub const FIRST_RULE: u32 = 6;

/// Where a program runs.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, Zeroable)]
pub enum Hook {
    Xdp = 0,
    /// After XDP, for the rules that delay.
    TcIngress,
    TcEgress,
    /// All incoming traffic, on an interface where limiter has no XDP program.
    TcInPlaceOfXdp,
}

impl Hook {
    /// Whether it is the first of limiter's programs that an incoming packet meets.
    #[inline(always)]
    pub fn is_entrance(self) -> bool {
        matches!(self, Self::Xdp | Self::TcInPlaceOfXdp)
    }

    #[inline(always)]
    pub fn is_egress(self) -> bool {
        self == Self::TcEgress
    }
}

/// What one program does of a rule's work. An incoming delay is shared: XDP checks and tc charges.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, Zeroable)]
pub enum Part {
    Whole = 0,
    /// Drop what is hopeless, and leave the rest uncharged and uncounted.
    Check,
    /// The whole, and then send the packet through the queue.
    Queue,
}

/// Constant for the life of a program, so the verifier deletes the code of unused features.
#[repr(C)]
#[derive(Clone, Copy, Debug, NoUninit, Zeroable)]
pub struct Settings {
    pub secret: HashSecret,
    /// Classes of source address, by family.
    pub sources: [Ranges; 2],
    /// Those whose tunnels are looked into have the class of the allowed.
    pub tunnel_peers: [Ranges; 2],
    pub classifier: Classifier,
    pub customers: CustomerTables,
    /// Has no sets in a policy without sliding windows.
    pub logs: Pool,
    pub bans: BanSettings,
    /// For the set of known sources, which all rules of one direction share.
    pub known_keyings: Keyings,
    /// Datagrams are hashed from this. Each policy and direction has its own, as an entry names a
    /// rule by its position.
    pub datagram_seed: u64,
    /// Groups in the table, after the reserved ones.
    pub groups: u32,
    pub hook: Hook,
    pub has_ethernet: bool,
    pub has_source_ranges: bool,
    /// Frames that reach no rule are never dropped.
    pub dry_run: bool,
    /// Time comes from the control map, for tests.
    pub scripted_clock: bool,
    /// Rules, keys or tunnels look at more than the source.
    pub has_flow_rules: bool,
    /// Those do, or something else has a use for the flow of every packet.
    pub reads_flows: bool,
    pub has_drop_cache: bool,
    /// Some action sets a DSCP or ECN.
    pub has_marks: bool,
    /// Some limit has three colours, or another action than to drop.
    pub has_colours: bool,
    /// The row of frames that reach no rule.
    pub no_rule_row: u8,
    /// Some rule tells known sources from the rest.
    pub has_known_sources: bool,
    /// Rules or replies look at more than the source, which later fragments may lack.
    pub follows_fragments: bool,
    pub has_tunnels: bool,
    /// Some limit is keyed by more than the source.
    pub has_flow_keys: bool,
    /// The kernel can say whether a packet came through IPsec.
    pub has_ipsec: bool,
    /// Some limit that delays is shared fairly, or manages its queue.
    pub has_backlogs: bool,
    /// Frames go to the hot route first.
    pub has_hot_route: bool,
    /// The most buckets of any rule.
    pub most_buckets: u8,
    /// The connections that this side opens are recorded on their way out.
    pub tracks_opened: bool,
    /// So are those that it accepts.
    pub tracks_accepted: bool,
    /// Replies to the former pass, ahead of deny lists and rules.
    pub spares_replies: bool,
    /// The program is on the way out, where the policy has no rule.
    pub only_tracks: bool,
    /// Replies on forwarded connections are what the policy is there to shape, and are not spared.
    pub shapes_forwarded: bool,
    /// The deny list or some rule would drop the link's upkeep with all the rest.
    pub spares_upkeep: bool,
    /// Some rule learns its sources, or asks whether they are known.
    pub learns: bool,
    /// Some limit that delays counts bytes.
    pub manages_queues: bool,
    pub padding: u8,
    pub framing: Framing,
    /// The lines of known sources, and the words of recent ones.
    pub known_lines: u32,
    pub recent_words: u32,
    /// The nanoseconds between one busy CPU's samples.
    pub sample_gap: u32,
    /// The class of a DHCP client: that of 0.0.0.0, were it on no deny list.
    pub dhcp_class: u32,
    /// A tc dispatcher's serial number. That of a filter is zero.
    pub dispatcher: u32,
    /// The index of the interface, in the program that sends delayed packets back to it.
    pub device: u32,
    /// One less than the entries of each CPU's drop cache.
    pub drop_cache_mask: u64,
}

impl Settings {
    #[inline(always)]
    pub fn has_customers(&self) -> bool {
        self.customers.unlisted_account != 0
    }

    #[inline(always)]
    pub fn has_windows(&self) -> bool {
        self.logs.sets != 0
    }

    #[inline(always)]
    pub fn has_patterns(&self) -> bool {
        self.classifier.with_payload != 0
    }

    /// tc leaves an incoming packet's dry rules to XDP.
    #[inline(always)]
    pub fn tries_dry_rules(&self) -> bool {
        self.classifier.dry != 0 && self.hook != Hook::TcIngress
    }

    /// The line of known sources that a source is in, if it is in any.
    #[inline(always)]
    pub fn line_of(&self, source: KeyHash) -> u32 {
        source.group(self.known_lines)
    }

    #[inline(always)]
    pub fn asks_for_known(&self) -> bool {
        self.classifier.with_standing() != 0
    }

    #[inline(always)]
    pub fn asks_for_established(&self) -> bool {
        self.classifier.with_connections() != 0
    }
}

/// Room for every prefix length of both families.
pub const SHAPES: usize = 256;

/// Which bans a program looks for.
#[repr(C)]
#[derive(Clone, Copy, Debug, NoUninit, Zeroable)]
pub struct BanSettings {
    /// The prefix lengths that automatic bans may have: the policy's own, and those of earlier
    /// policies whose bans have not ended.
    pub shapes: [BanShape; SHAPES],
    /// Zero in a program that has no automatic bans to look for or impose.
    pub shape_count: u32,
    /// Those of IPv4 come first.
    pub ipv4_shape_count: u32,
    /// The policy's generation if it is on trial, or else zero.
    pub trial: u32,
    /// The generation of the trial that was not confirmed, in the policy that returns after it.
    pub failed_trial: u32,
    pub has_manual: bool,
    /// False if the program imposes bans that are too wide for it to mark in the filter.
    pub trusts_filter: bool,
    pub padding: [u8; 6],
}

impl BanSettings {
    /// Whether the program looks for bans of either kind.
    #[inline(always)]
    pub fn has_any(&self) -> bool {
        self.has_manual || self.has_automatic()
    }

    #[inline(always)]
    pub fn has_automatic(&self) -> bool {
        self.shape_count != 0
    }
}

/// One prefix length of one family.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct BanShape {
    pub mask: Address,
    pub shape: u64,
}

impl From<Shape> for BanShape {
    fn from(shape: Shape) -> Self {
        Self { mask: Address::mask(shape.split().1), shape: shape.0.into() }
    }
}

/// The numbers of a policy, which can change under a program that is running.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Plans {
    pub rules: [RulePlan; RULE_PLACES],
    /// By limit id, modulo their number.
    pub buckets: [BucketPlan; LIMIT_PLACES],
}

// SAFETY: a rule's plan is `NoUninit` items with no gap between them, as the assertion checks.
unsafe impl NoUninit for Plans {}

const _: () = assert!(
    size_of::<RulePlan>()
        == size_of::<(Keyings, [LimitId; BUCKET_PLACES], [u8; 16], BanPlan)>()
            + HOT_BUCKETS * size_of::<BucketPlan>()
);

impl Plans {
    /// After any change to a bucket's plan.
    pub fn copy_for_the_hot_route(&mut self) {
        for rule in &mut self.rules {
            rule.hot = core::array::from_fn(|position| {
                self.buckets[usize::from(rule.limit_ids[position]) % LIMIT_PLACES]
            });
        }
    }

    #[inline(always)]
    pub fn rule(&self, index: u32) -> &RulePlan {
        &self.rules[index as usize % RULE_PLACES]
    }

    /// The plan in this id's place, which is another limit's if this one has been removed.
    #[inline(always)]
    pub fn bucket(&self, id: LimitId) -> &BucketPlan {
        &self.buckets[usize::from(id) % LIMIT_PLACES]
    }

    /// The plan of one of a rule's buckets.
    #[inline(always)]
    pub fn bucket_of(&self, rule: &RulePlan, position: u32) -> &BucketPlan {
        self.bucket(rule.limit_ids[bounded::<BUCKET_PLACES>(position)])
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Zeroable)]
pub struct RulePlan {
    /// The first bucket's, repeated here so that the drop cache needs no other plan.
    pub keyings: Keyings,
    /// The first is per source, and its slot holds the source's counters.
    pub limit_ids: [LimitId; BUCKET_PLACES],
    pub buckets: u8,
    /// Its row of counters.
    pub row: u8,
    /// The reason for a packet that fits, or for every packet if it has no buckets.
    pub pass_reason: Reason,
    /// It makes no marks, and what it refuses passes.
    pub dry_run: bool,
    /// Its own place among the plans.
    pub place: u8,
    pub part: Part,
    /// It shares a limit fairly or bans, and so has to tell known sources from the rest.
    pub knows_sources: bool,
    /// All ones in such a rule, whose refusals are cached by TTL. Otherwise zero.
    pub ttl_mask: u8,
    /// The hot route can meter its packets.
    pub is_hot: bool,
    /// Their number if they are all keyed by the source alone, and otherwise zero.
    pub calm_buckets: u8,
    /// It drops all that it matches, but for the link's upkeep.
    pub spares_upkeep: bool,
    /// The sources that it passes become known.
    pub learns: bool,
    /// That of the bans that are for this rule alone. A rule of limiter's own has `EVERYTHING`.
    pub scope: BanScope,
    pub ban: BanPlan,
    /// Copies of its first buckets' plans, which take no further pointer to reach.
    pub hot: [BucketPlan; HOT_BUCKETS],
}

/// When a rule bans. `after` is zero in a rule that never does.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct BanPlan {
    pub after: u64,
    pub within: u64,
    pub duration: u64,
    /// The nanoseconds in which the rule's limits per source allow a packet, and 1,024 bytes.
    pub packet_time: u64,
    pub kibibyte_time: u64,
    pub scope: BanScope,
    /// Not zero if the rule takes no packet of an established connection.
    pub is_for_strays: u32,
}

/// By family, and then for link-local IPv6.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Keyings([Keying; 4]);

impl Keyings {
    /// From the prefix lengths of IPv4, IPv6 and link-local IPv6.
    pub fn new(limit_id: LimitId, [ipv4, ipv6, link_local]: [u8; 3], secret: &HashSecret) -> Self {
        let lengths = [
            (Family::Ipv4, ipv4),
            (Family::Ipv6, ipv6),
            (Family::Mac, 48),
            (Family::Ipv6, link_local),
        ];
        Self(lengths.map(|(family, length)| Keying::new(limit_id, family, length, secret)))
    }

    #[inline(always)]
    pub fn of(&self, family: Family, address: Address) -> &Keying {
        // The compiler would turn a match into an index, whose bounds the verifier cannot see.
        if family == Family::Ipv4 {
            return &self.0[0];
        }
        let is_link_local = family == Family::Ipv6 && address.is_link_local();
        &self.0[bounded::<4>(if is_link_local { 3 } else { family as u32 })]
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, NoUninit, Zeroable)]
pub struct BucketPlan {
    pub limit_id: LimitId,
    /// The reason for a packet that does not fit.
    pub drop_reason: Reason,
    /// One bucket for all sources, in the limit's reserved slot.
    pub is_total: bool,
    /// Which of each CPU's batches is this total's.
    pub batch_place: u8,
    /// Its rule is in a dry run, so it must take nothing from a limit that is not.
    pub is_dry: bool,
    /// Tokens become fullness by this shift and this factor, as BPF divides slowly.
    pub fullness_shift: u16,
    pub fullness_factor: u64,
    /// A refusal goes in the drop cache if the balance is at most this, which leaves room for all
    /// the tokens that arrive while it is there.
    pub cache_up_to: i64,
    /// What a CPU takes from a fast total at a time. Zero in any other bucket.
    pub batch: u64,
    pub bucket: Bucket,
    pub clock: Clock,
    pub keyings: Keyings,
    pub role: Role,
    pub actions: Actions,
    /// The debt that marked or delayed packets may run up before they are dropped too.
    pub overdraft: u64,
    /// Turns units into the nanoseconds that they take to accrue.
    pub time_to_accrue: Line,
    pub window: Window,
    /// What names the log of a window over all sources.
    pub total_hash: u64,
    /// One less than the packets or bytes between two reports of a busy slot to the cluster. All
    /// ones in a limit that no cluster shares.
    pub busy_mask: u64,
    pub floors: FloorPlan,
    pub queue: QueuePlan,
    pub account: AccountPlan,
    pub guard: Guard,
    pub keyed_by: KeyedBy,
}

impl BucketPlan {
    #[inline(always)]
    pub fn is_shared_fairly(&self) -> bool {
        matches!(self.guard, Guard::Subnet | Guard::Total)
    }
}

/// What a limit's keyings are applied to.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, Zeroable)]
pub enum KeyedBy {
    Source = 0,
    Destination,
    Flow,
    Customer,
}
