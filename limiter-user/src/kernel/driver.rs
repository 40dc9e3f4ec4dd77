//! What an interface's driver says of itself.

use anyhow::Result;
use netlink_bindings::{ethtool, netdev};
use netlink_socket2::NetlinkSocket;

use super::Interface;

/// Each offload that merges received packets: the kernel's name for it, and ethtool's.
const MERGING_OFFLOADS: [(&str, &str); 2] = [("rx-lro", "lro"), ("rx-gro-hw", "rx-gro-hw")];

pub struct XdpSupport {
    pub is_native: bool,
    /// Frames may be larger than a page.
    pub has_fragments: bool,
}

/// Nothing before Linux 6.3, where drivers do not say.
pub fn xdp_support(interface: &Interface) -> Option<XdpSupport> {
    let mut request = netdev::Request::new().op_dev_get_do();
    request.encode().push_ifindex(interface.index);
    let features =
        NetlinkSocket::new().request(&request).ok()?.recv_one().ok()?.get_xdp_features().ok()?;
    let has = |feature: netdev::XdpAct| features & feature as u64 != 0;
    Some(XdpSupport {
        is_native: has(netdev::XdpAct::Basic),
        has_fragments: has(netdev::XdpAct::RxSg),
    })
}

/// Those that are on. Ordinary GRO is not among them, as it comes after native XDP.
pub fn merging_offloads(interface: &Interface) -> Result<Vec<&'static str>> {
    let mut request = ethtool::Request::new().op_features_get_do();
    request.encode().nested_header().push_dev_index(interface.index);
    let mut socket = NetlinkSocket::new();
    let mut replies = socket.request(&request)?;
    let mut found = Vec::new();
    for bit in replies.recv_one()?.get_active()?.get_bits()?.get_bit() {
        let name = bit.get_name()?.to_bytes();
        found.extend(
            MERGING_OFFLOADS.iter().find(|(its, _)| its.as_bytes() == name).map(|names| names.1),
        );
    }
    Ok(found)
}
