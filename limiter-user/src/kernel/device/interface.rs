//! A network interface, and the XDP program on it.

use std::fmt;

use anyhow::{Result, bail};
use netlink_packet_route::{
    RouteNetlinkMessage,
    link::{
        InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkLayerType,
        LinkMessage, LinkXdp, Prop,
    },
};
use serde::Serialize;

use super::netlink;
use crate::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// In the driver, before the kernel builds a socket buffer.
    Native,
    /// After the driver, on any device.
    Generic,
    /// Later still, with no XDP program.
    Tc,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub mtu: u32,
    pub is_up: bool,
    /// The id of the XDP program that it runs, whoever attached it.
    pub xdp: Option<(u32, Mode)>,
    /// The index of the bridge or bond that it belongs to.
    pub(super) controller: Option<u32>,
    /// The index of the device that carries its traffic, if that is in this namespace.
    pub(super) parent: Option<u32>,
    /// Nothing for a physical device.
    pub(super) kind: Option<InfoKind>,
    /// The packets that it says it has received.
    pub received: u64,
    /// Those that it could not send.
    pub unsent: u64,
    pub transmit_queues: u32,
    alternative_names: Vec<String>,
    link_type: LinkLayerType,
}

impl Interface {
    pub fn all() -> Result<Vec<Self>> {
        let mut all = Vec::new();
        netlink::dump(RouteNetlinkMessage::GetLink(LinkMessage::default()), |reply| {
            if let RouteNetlinkMessage::NewLink(link) = reply {
                all.push(link.into());
            }
        })?;
        Ok(all)
    }

    pub fn find(name: &str) -> Result<Option<Self>> {
        let is_named = |interface: &Self| {
            interface.name == name || interface.alternative_names.iter().any(|other| other == name)
        };
        Ok(Self::all()?.into_iter().find(is_named))
    }

    pub fn named(name: &str) -> Result<Self> {
        match Self::find(name)? {
            Some(interface) => Ok(interface),
            None => Err(Self::unknown(name)?.into()),
        }
    }

    pub(crate) fn unknown(name: &str) -> Result<Problem> {
        const SHOWN: usize = 12;
        let all = Self::all()?;
        let names: Vec<_> = all.iter().take(SHOWN).map(Self::to_string).collect();
        let more = if all.len() > SHOWN { ", ..." } else { "" };
        Ok(Problem::new(
            format!("there is no interface named {name:?}"),
            format!("choose one of {}{more}", names.join(", ")),
        ))
    }

    pub(crate) fn add_ifb(name: &str, queues: u32) -> Result<()> {
        let mut ifb = LinkMessage::default();
        ifb.attributes = vec![
            LinkAttribute::IfName(name.into()),
            LinkAttribute::NumTxQueues(queues),
            LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Ifb)]),
        ];
        netlink::create(RouteNetlinkMessage::NewLink(ifb))
    }

    /// Makes a pair that takes frames of any size.
    pub(crate) fn add_veth(name: &str, peer: &str, queues: u32) -> Result<()> {
        let [mut veth, peer] = [name, peer].map(|name| {
            let mut end = LinkMessage::default();
            end.header.flags = LinkFlags::Noarp;
            end.header.change_mask = LinkFlags::Noarp;
            end.attributes = vec![
                LinkAttribute::IfName(name.into()),
                LinkAttribute::Mtu(u16::MAX.into()),
                LinkAttribute::NumTxQueues(queues),
            ];
            end
        });
        veth.attributes.push(LinkAttribute::LinkInfo(vec![
            LinkInfo::Kind(InfoKind::Veth),
            LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(peer))),
        ]));
        netlink::create(RouteNetlinkMessage::NewLink(veth))
    }

    pub(crate) fn set_up(&self) -> Result<()> {
        let mut link = LinkMessage::default();
        link.header.index = self.index;
        link.header.flags = LinkFlags::Up;
        link.header.change_mask = LinkFlags::Up;
        netlink::change(RouteNetlinkMessage::SetLink(link))
    }

    pub(crate) fn remove(self) -> Result<()> {
        let mut link = LinkMessage::default();
        link.header.index = self.index;
        netlink::change(RouteNetlinkMessage::DelLink(link))
    }

    pub(super) fn carrier(&self) -> Result<Option<Self>> {
        self.parent.map_or(Ok(None), Self::with_index)
    }

    /// The ports of a bridge, the members of a bond, or the VF of a Hyper-V device.
    pub fn members(&self) -> Result<Vec<Self>> {
        Ok(Self::all()?.into_iter().filter(|other| other.controller == Some(self.index)).collect())
    }

    pub fn is_loopback(&self) -> bool {
        self.link_type == LinkLayerType::Loopback
    }

    /// Whether it needs the route or the tunnel's metadata that an outgoing packet comes with.
    pub fn needs_routes(&self) -> bool {
        self.is_loopback()
            || matches!(
                self.kind,
                Some(InfoKind::Vxlan | InfoKind::Geneve | InfoKind::GreTap | InfoKind::GreTap6)
            )
    }

    pub fn with_index(index: u32) -> Result<Option<Self>> {
        Ok(Self::all()?.into_iter().find(|interface| interface.index == index))
    }

    /// Whether XDP sees frames start with an Ethernet header, or else with the IP header.
    pub fn has_ethernet(&self) -> Result<bool> {
        match self.link_type {
            LinkLayerType::Ether | LinkLayerType::Loopback => Ok(true),
            LinkLayerType::None | LinkLayerType::Ppp | LinkLayerType::Rawip => Ok(false),
            LinkLayerType::Ipgre
            | LinkLayerType::Ip6gre
            | LinkLayerType::Tunnel
            | LinkLayerType::Tunnel6
            | LinkLayerType::Sit => {
                let carrier = self.carrier()?.map(|carrier| carrier.to_string());
                bail!(Problem::new(
                    format!("{self} is an IP tunnel, whose frames limiter cannot read"),
                    format!(
                        "attach to {}, and list the tunnel's far end under `tunnels` in the policy, \
                         so that each source inside has its own limit",
                        carrier.as_deref().unwrap_or("the device that carries it")
                    ),
                ))
            }
            other => bail!(Problem::new(
                format!("{self} is a {other} device, whose frames limiter cannot read"),
                "attach to the Ethernet, tun, WireGuard or PPP device that carries its traffic",
            )),
        }
    }
}

/// The name, safe for a terminal: the kernel allows control characters in it.
impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.name.escape_debug().fmt(f)
    }
}

impl From<LinkMessage> for Interface {
    fn from(message: LinkMessage) -> Self {
        let mut interface = Self {
            name: String::new(),
            index: message.header.index,
            mtu: 0,
            is_up: message.header.flags.contains(LinkFlags::Up),
            xdp: None,
            controller: None,
            parent: None,
            kind: None,
            received: 0,
            unsent: 0,
            transmit_queues: 1,
            alternative_names: Vec::new(),
            link_type: message.header.link_layer_type,
        };
        let is_parent_here = !message
            .attributes
            .iter()
            .any(|attribute| matches!(attribute, LinkAttribute::LinkNetNsId(_)));
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => interface.name = name,
                LinkAttribute::Mtu(mtu) => interface.mtu = mtu,
                LinkAttribute::Xdp(details) => interface.xdp = details.iter().find_map(program),
                LinkAttribute::Controller(index) => interface.controller = Some(index),
                LinkAttribute::Link(index) if is_parent_here => interface.parent = Some(index),
                LinkAttribute::Stats64(stats) => {
                    interface.received = stats.rx_packets;
                    interface.unsent = stats.tx_dropped;
                }
                LinkAttribute::NumTxQueues(count) => interface.transmit_queues = count,
                LinkAttribute::LinkInfo(details) => {
                    interface.kind = details.into_iter().find_map(|detail| {
                        if let LinkInfo::Kind(kind) = detail { Some(kind) } else { None }
                    });
                }
                LinkAttribute::PropList(properties) => {
                    for property in properties {
                        if let Prop::AltIfName(name) = property {
                            interface.alternative_names.push(name);
                        }
                    }
                }
                _ => {}
            }
        }
        interface
    }
}

fn program(detail: &LinkXdp) -> Option<(u32, Mode)> {
    match detail {
        LinkXdp::DrvProgId(id) | LinkXdp::HwProgId(id) => Some((*id, Mode::Native)),
        LinkXdp::SkbProgId(id) => Some((*id, Mode::Generic)),
        _ => None,
    }
}
