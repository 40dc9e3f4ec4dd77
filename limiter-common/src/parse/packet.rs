//! What the later stages know of a frame.

use bytemuck::Zeroable;

use crate::{
    layout::{
        classifier::RuleSet,
        customers::Subscription,
        key::{Address, Family},
        queueing::Framing,
    },
    opaque::bounded,
};

/// Room for tags, labels and a tunnel's headers.
pub(super) const MAX_IP_OFFSET: usize = 512;

#[repr(C)]
#[derive(Zeroable)]
pub struct Packet {
    pub origin: Origin,
    /// Read only under a policy that has a use for it.
    pub flow: Flow,
    pub tunnel: Tunnel,
    /// Of a later fragment: the rule of its first one, as a
    /// [`Datagram`](crate::layout::datagrams::Datagram) holds it.
    pub rule_of_datagram: u8,
    /// It belongs to a connection that this side opened. Set only while those are tracked.
    pub is_reply: bool,
    /// It is taken for the survey, so its flow has been read.
    pub is_sampled: bool,
    /// Of a banned packet: which of its source's packets the drop cache may refuse with it.
    pub ban_tag: u32,
    /// Of a ping, its reply or an error: the hash of the connection, or zero. Set as `is_reply` is.
    pub icmp_connection: u64,
    /// The rules in a dry run that it meets on the way to its own. Set only if there are any.
    pub dry_rules: RuleSet,
    /// Set only under a policy that has customers.
    pub customer: Subscription,
}

/// What is around a packet that was found in a tunnel.
#[repr(C)]
#[derive(Zeroable)]
pub struct Tunnel {
    /// The tunnel's checksum covers the packet's header, which therefore cannot be marked.
    pub is_sealed: bool,
    /// The tunnel's own packet is the first fragment of `datagram`.
    pub is_first_fragment: bool,
    pub datagram: u64,
}

impl Tunnel {
    /// For a packet that is in none.
    #[inline(always)]
    pub fn forget(&mut self) {
        self.is_sealed = false;
        self.is_first_fragment = false;
    }
}

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
pub enum Kind {
    Ip = 0,
    /// ARP, PPP control or neighbour discovery, without which the link stops working.
    Control,
    NotIp,
    /// Cut short, not the IP version that it claims, or under too many tags.
    Malformed,
    /// Under MPLS labels, which [`unwrap_labels`](super::unwrap_labels) has yet to look past.
    Labelled,
}

/// The IP header's version, which is not always the source's family.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
pub(super) enum Version {
    Ipv4 = 0,
    Ipv6,
    /// IPv6, from an address that stands for one in IPv4.
    Nat64,
}

/// Who sent a frame and how large it is, which is all that a plain limit needs.
#[repr(C)]
#[derive(Clone, Copy, Debug, Zeroable)]
pub struct Origin {
    pub source: Address,
    /// What the frame really holds after its link-layer headers.
    pub size: u32,
    /// Where its IP header starts. In a tunnel, the inner one.
    pub(super) offset: u32,
    /// The packets on the wire that it stands for. Only tc knows of more than one.
    pub segments: u32,
    pub kind: Kind,
    /// The source's.
    pub family: Family,
    /// Or the hop limit. It tells how far away the sender is.
    pub ttl: u8,
    pub(super) version: Version,
}

impl Origin {
    /// Of the header.
    #[inline(always)]
    pub fn is_ipv6(&self) -> bool {
        self.version != Version::Ipv4
    }

    /// What a limit in bytes charges for it.
    #[inline(always)]
    pub fn size_on(&self, link: &Framing) -> u32 {
        link.size_of(self.size, self.segments)
    }

    /// The same, with its IP header at this offset.
    #[inline(always)]
    pub fn at(self, offset: u32) -> Self {
        Self { offset, ..self }
    }

    /// Where the IP header starts.
    #[inline(always)]
    pub fn ip_offset(&self) -> usize {
        bounded::<MAX_IP_OFFSET>(self.offset)
    }
}

/// What rules and actions look at besides the source.
#[repr(C)]
#[derive(Zeroable)]
pub struct Flow {
    pub destination: Address,
    /// Of a fragment: a hash that its whole datagram shares.
    pub datagram: u64,
    pub protocol: Field,
    pub source_port: Field,
    pub port: Field,
    /// Zero in other protocols.
    pub tcp_flags: Field,
    /// Those of ICMPv6 start at [`ICMPV6_TYPES`](crate::layout::classifier::ICMPV6_TYPES).
    pub icmp_type: Field,
    /// From the IP header on. In a merged packet, that of its first segment.
    pub length: u32,
    /// From the start of the frame.
    pub payload_offset: u32,
    /// Where the header of its protocol starts.
    pub transport_offset: u32,
    pub ttl: u8,
    pub dscp: u8,
    /// The destination's.
    pub family: Family,
    pub piece: Piece,
    pub is_ecn_capable: bool,
}

/// How much of its datagram a packet is.
#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq, Zeroable)]
pub enum Piece {
    Whole = 0,
    First,
    Later,
}

impl Piece {
    #[inline(always)]
    pub(super) fn new(offset: u16, has_more: bool) -> Self {
        match (offset, has_more) {
            (0, false) => Self::Whole,
            (0, true) => Self::First,
            _ => Self::Later,
        }
    }
}

impl Flow {
    #[inline(always)]
    pub(super) fn transport(&self) -> usize {
        bounded::<{ 1 << 15 }>(self.transport_offset)
    }

    /// Whether it lacks part of its protocol's header: it is a later fragment, is cut short, or has
    /// too many extension headers.
    #[inline(always)]
    pub fn is_unreadable(&self) -> bool {
        // The flags lie furthest in.
        self.tcp_flags.get().is_none()
    }
}

/// A value that a frame may lack, as a later fragment lacks a port. Unlike an `Option`, it has a
/// fixed layout, so it can live in a map.
#[repr(transparent)]
#[derive(Clone, Copy, Zeroable)]
pub struct Field(u32);

impl Field {
    #[inline(always)]
    pub fn new(value: Option<u16>) -> Self {
        Self(value.map_or(0, |value| u32::from(value) + 1))
    }

    #[inline(always)]
    pub fn get(self) -> Option<u32> {
        self.0.checked_sub(1)
    }

    /// Its place in a table that starts with an entry for no value.
    #[inline(always)]
    pub fn position(self) -> u32 {
        self.0
    }
}
