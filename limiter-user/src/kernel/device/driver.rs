//! What an interface's driver says of itself.

use std::{
    ffi::CStr,
    os::{fd::AsRawFd, unix::net::UnixDatagram},
};

use anyhow::Result;
use netlink_packet_core::{DefaultNla, NLA_F_NESTED, parse_string, parse_u64};

use super::{
    Interface,
    netlink::{self, attribute, attributes},
};

// From linux/netdev.h.
const NETDEV_CMD_DEV_GET: u8 = 1;
const NETDEV_A_DEV_IFINDEX: u16 = 1;
const NETDEV_A_DEV_XDP_FEATURES: u16 = 3;
const NETDEV_XDP_ACT_BASIC: u64 = 1 << 0;
const NETDEV_XDP_ACT_RX_SG: u64 = 1 << 5;

// From linux/ethtool.h and linux/ethtool_netlink.h.
const ETHTOOL_GSET: u32 = 1;
const ETHTOOL_GDRVINFO: u32 = 3;
const ETHTOOL_MSG_FEATURES_GET: u8 = 11;
const ETHTOOL_A_FEATURES_HEADER: u16 = 1;
const ETHTOOL_A_FEATURES_ACTIVE: u16 = 4;
const ETHTOOL_A_HEADER_DEV_INDEX: u16 = 1;
const ETHTOOL_A_BITSET_BITS: u16 = 3;
const ETHTOOL_A_BITSET_BITS_BIT: u16 = 1;
const ETHTOOL_A_BITSET_BIT_NAME: u16 = 2;

/// Each offload that merges received packets: the kernel's name for it, and ethtool's.
const MERGING_OFFLOADS: [(&str, &str); 2] = [("rx-lro", "lro"), ("rx-gro-hw", "rx-gro-hw")];

pub struct XdpSupport {
    pub is_native: bool,
    /// Frames may be larger than a page.
    pub has_fragments: bool,
}

/// As `ethtool -i` shows it. Netlink has no request for this.
pub fn name(interface: &Interface) -> Option<String> {
    // A `struct ethtool_drvinfo`: the command, and then the driver's name in 32 bytes.
    let info = ask::<49>(interface, ETHTOOL_GDRVINFO)?;
    let name = CStr::from_bytes_until_nul(bytemuck::cast_slice(&info[1..9])).ok()?;
    Some(name.to_string_lossy().into())
}

/// Nothing for a device that is down or does not say.
pub fn megabits(interface: &Interface) -> Option<u64> {
    // A `struct ethtool_cmd`, which has the speed in two halves.
    let settings = ask::<11>(interface, ETHTOOL_GSET)?;
    let halves: &[u16] = bytemuck::cast_slice(&settings);
    let speed = u32::from(halves[14]) << 16 | u32::from(halves[6]);
    (speed != 0 && speed != u32::MAX).then_some(speed.into())
}

/// `N` words have to hold the command's answer.
fn ask<const N: usize>(interface: &Interface, command: u32) -> Option<[u32; N]> {
    let mut info = [0u32; N];
    info[0] = command;
    let socket = UnixDatagram::unbound().ok()?;
    // SAFETY: zeroes are a valid `ifreq`, and the kernel writes no more than `info` holds.
    let result = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        let name = request.ifr_name.iter_mut().zip(interface.name.bytes());
        name.for_each(|(place, byte)| *place = byte as _);
        request.ifr_ifru.ifru_data = info.as_mut_ptr().cast();
        libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL, &raw mut request)
    };
    (result == 0).then_some(info)
}

/// Nothing before Linux 6.3, where drivers do not say.
pub fn xdp_support(interface: &Interface) -> Option<XdpSupport> {
    let device = DefaultNla::new(NETDEV_A_DEV_IFINDEX, interface.index.to_ne_bytes().into());
    let reply = netlink::query("netdev", NETDEV_CMD_DEV_GET, device).ok()?;
    let features = parse_u64(attribute(&reply, NETDEV_A_DEV_XDP_FEATURES)?).ok()?;
    Some(XdpSupport {
        is_native: features & NETDEV_XDP_ACT_BASIC != 0,
        has_fragments: features & NETDEV_XDP_ACT_RX_SG != 0,
    })
}

/// Those that are on. Ordinary GRO is not among them, as it comes after native XDP.
pub fn merging_offloads(interface: &Interface) -> Result<Vec<&'static str>> {
    let active = active_features(interface)?;
    let is_on = |name: &str| active.iter().any(|feature| feature == name);
    Ok(MERGING_OFFLOADS.into_iter().filter(|names| is_on(names.0)).map(|names| names.1).collect())
}

fn active_features(interface: &Interface) -> Result<Vec<String>> {
    let device = DefaultNla::new(ETHTOOL_A_HEADER_DEV_INDEX, interface.index.to_ne_bytes().into());
    let header =
        DefaultNla::new(ETHTOOL_A_FEATURES_HEADER | NLA_F_NESTED, netlink::encode(&device));
    let reply = netlink::query("ethtool", ETHTOOL_MSG_FEATURES_GET, header)?;
    // This bit set has no mask, so it lists only the bits that are set.
    attributes(&reply, ETHTOOL_A_FEATURES_ACTIVE)
        .flat_map(|set| attributes(set, ETHTOOL_A_BITSET_BITS))
        .flat_map(|bits| attributes(bits, ETHTOOL_A_BITSET_BITS_BIT))
        .flat_map(|bit| attributes(bit, ETHTOOL_A_BITSET_BIT_NAME))
        .map(|name| Ok(parse_string(name)?))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_features_that_are_on_are_listed() {
        // Both are fixed on the loopback device.
        let active = active_features(&Interface::named("lo").unwrap()).unwrap();
        assert!(active.contains(&"loopback".into()), "{active:?}");
        assert!(!active.contains(&"rx-lro".into()), "{active:?}");
    }
}
