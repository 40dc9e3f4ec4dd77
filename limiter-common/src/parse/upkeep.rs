//! The IP packets that keep a host on its link: answers from DHCP, and the membership of multicast
//! groups, on which neighbour discovery rests.

use super::{
    Packet,
    ip::{ICMPV6, IGMP, UDP},
};
use crate::layout::classifier::ICMPV6_TYPES;

const DHCP_SERVER: u32 = 67;
const DHCP_CLIENT: u32 = 68;
const DHCPV6_CLIENT: u32 = 546;

const MLD_QUERY: u32 = 130;
const MLD_DONE: u32 = 132;
const MLD_REPORT_2: u32 = 143;

/// For a packet whose flow has been read. An outgoing one is what draws such a packet, or answers it.
#[inline(always)]
pub fn is_upkeep(Packet { origin, flow, .. }: &Packet) -> bool {
    if flow.carries(UDP) && origin.is_ipv6() {
        return flow.port.get() == Some(DHCPV6_CLIENT)
            && (origin.source.is_link_local() || flow.destination.is_link_local());
    }
    if flow.carries(UDP) {
        return flow.port.get() == Some(DHCP_CLIENT) && flow.source_port.get() == Some(DHCP_SERVER);
    }
    let kind = flow.icmp_type.get().unwrap_or(0).wrapping_sub(ICMPV6_TYPES.into());
    let is_mld = flow.carries(ICMPV6) && matches!(kind, MLD_QUERY..=MLD_DONE | MLD_REPORT_2);
    flow.ttl == 1 && (is_mld || flow.carries(IGMP))
}

/// A quicker test, which is true of all upkeep. `udp_port` is one more than the port, or zero.
#[inline(always)]
pub fn may_be_upkeep(ttl: u8, udp_port: u32) -> bool {
    ttl == 1 || udp_port == DHCP_CLIENT + 1 || udp_port == DHCPV6_CLIENT + 1
}
