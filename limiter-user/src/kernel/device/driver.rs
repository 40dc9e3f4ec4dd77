//! What an interface's driver says of itself.

use anyhow::Result;
use ethtool::{EthtoolAttr, EthtoolFeatureAttr};
use futures_util::TryStreamExt;
use netlink_bindings::netdev;
use netlink_socket2::NetlinkSocket;

use super::{Interface, netlink::block_on};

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
    let replies: Vec<_> = block_on(async {
        let (connection, mut handle, _) = ethtool::new_connection()?;
        tokio::spawn(connection);
        Ok(handle.feature().get(Some(&interface.name)).execute().await?.try_collect().await?)
    })?;
    let is_on = |name: &str| {
        replies.iter().flat_map(|reply| &reply.payload.nlas).any(|attribute| {
            matches!(attribute, EthtoolAttr::Feature(EthtoolFeatureAttr::Active(bits)) if bits.iter().any(|bit| bit.value && bit.name == name))
        })
    };
    Ok(MERGING_OFFLOADS.into_iter().filter(|names| is_on(names.0)).map(|names| names.1).collect())
}
