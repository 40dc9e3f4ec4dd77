//! The rules' conditions, as tables from the value of each field to the rules that it satisfies.

use bytemuck::{Pod, Zeroable};

/// Bit `n` stands for the policy's rule `n`.
pub type RuleSet = u64;

pub const MAX_RULES: usize = RuleSet::BITS as usize;

/// Patterns of payload in one direction of a policy.
pub const MAX_PATTERNS: u32 = 64;

pub const PATTERN_LENGTH: usize = 16;

/// One table has the types of ICMP, and from here on those of ICMPv6.
pub const ICMPV6_TYPES: u16 = 256;

/// Where one family's sorted ranges of addresses stand in the lookup tables.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Ranges {
    /// Each entry has the position of its first boundary in its high half, and the count of its
    /// boundaries in its low half.
    pub directory: u32,
    /// Address bits that index the directory.
    pub bits: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Classifier {
    pub all: RuleSet,
    /// The rules that drop or slow some of what they match.
    pub restrictive: RuleSet,
    /// Those of them that drop it all.
    pub dropping: RuleSet,
    /// The rules in a dry run, which decide no packet.
    pub dry: RuleSet,
    /// Those, and the rules that look at more than sources, protocols, ports and TCP flags.
    pub detailed: RuleSet,
    pub with_payload: RuleSet,
    /// The rules that ask for a packet that is established, and those that ask for one that is not.
    pub established: RuleSet,
    pub not_established: RuleSet,
    /// The same for a source that is known.
    pub known: RuleSet,
    pub not_known: RuleSet,
    /// By family. A class is the position of a rule set.
    pub destinations: [Ranges; 2],
    pub has_destinations: u32,
    pub fields: FieldTables,
    /// Where the [`Pattern`]s start in the field tables, in the order of their rules.
    pub patterns: u32,
    pub pattern_count: u32,
}

impl Classifier {
    /// The rules that only the table of connections can decide.
    #[inline(always)]
    pub fn with_connections(&self) -> RuleSet {
        self.established | self.not_established
    }

    #[inline(always)]
    pub fn with_standing(&self) -> RuleSet {
        self.known | self.not_known
    }
}

/// The entries of the field tables. That is room for every field and every pattern.
pub const FIELD_ENTRIES: usize = 1 << 18;

/// Where each field's rule sets start in the field tables, or zero if no rule needs that field.
/// The first set of each is for a packet that lacks the field.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct FieldTables {
    pub source_port: u32,
    pub port: u32,
    pub icmp_type: u32,
    pub length: u32,
    pub ttl: u32,
    pub dscp: u32,
    pub is_fragment: u32,
}

impl FieldTables {
    /// These two are small, so they are always there, and a packet does not ask whether they are.
    pub const PROTOCOL: u32 = 1;
    pub const TCP_FLAGS: u32 = Self::PROTOCOL + 257;
}

/// Bytes that a rule looks for in a payload.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Pattern {
    pub rule: RuleSet,
    pub offset: u64,
    pub length: u64,
    /// With no bit set outside the mask.
    pub value: [u64; 2],
    pub mask: [u64; 2],
}

impl Pattern {
    /// What it takes of the field tables.
    pub const ENTRIES: usize = size_of::<Self>() / size_of::<u64>();
}
