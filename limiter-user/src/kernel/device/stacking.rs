//! What a limit misses on a device that stands above or below others.

use anyhow::Result;
use netlink_packet_route::link::InfoKind;

use super::{Interface, Mode, driver, quirks::HYPER_V};
use crate::problem::Problem;

/// Whether XDP would miss packets here, or take many for one.
pub fn needs_tc(interface: &Interface) -> Result<bool> {
    Ok(is_fed_merged_packets(interface, lacks_xdp(interface))
        || vf_without_xdp(interface)?.is_some())
}

fn lacks_xdp(device: &Interface) -> bool {
    driver::xdp_support(device).is_some_and(|support| !support.is_native)
}

fn is_hyper_v(device: &Interface) -> bool {
    driver::name(device).as_deref() == Some(HYPER_V)
}

fn is_fed_merged_packets(interface: &Interface, is_generic: bool) -> bool {
    use InfoKind::{Bond, GreTap, IpVlan, MacVlan, Team, Vlan, Vxlan};
    match interface.kind {
        Some(Vlan | MacVlan | IpVlan | Team | GreTap | Vxlan) => true,
        Some(Bond) => is_generic,
        _ => false,
    }
}

fn vf_without_xdp(interface: &Interface) -> Result<Option<Interface>> {
    if !is_hyper_v(interface) {
        return Ok(None);
    }
    let is_its_vf = |other: &Interface| other.controller == Some(interface.index);
    Ok(Interface::all()?.into_iter().find(|other| is_its_vf(other) && lacks_xdp(other)))
}

/// Without a mode, for whichever kind of XDP `attach` would choose.
pub fn cautions(interface: &Interface, mode: Option<Mode>) -> Result<Vec<Problem>> {
    let all = Interface::all()?;
    let find = |index| all.iter().find(|other| Some(other.index) == index);
    let is_generic = mode.map_or_else(|| lacks_xdp(interface), |mode| mode == Mode::Generic);
    let mut cautions = Vec::new();
    if interface.kind == Some(InfoKind::Bridge) {
        let ports = all.iter().filter(|other| other.controller == Some(interface.index));
        cautions.push(bridge(interface, &Vec::from_iter(ports)));
    }
    if mode != Some(Mode::Tc) && is_fed_merged_packets(interface, is_generic) {
        let is_on_a_parent =
            matches!(interface.kind, Some(InfoKind::Vlan | InfoKind::MacVlan | InfoKind::IpVlan));
        cautions.push(merged_below(interface, find(interface.parent).filter(|_| is_on_a_parent)));
    }
    if let Some(above) = find(interface.controller)
        && (matches!(above.kind, Some(InfoKind::Bond | InfoKind::Team)) || is_hyper_v(above))
    {
        cautions.push(Problem::new(
            format!("{interface} is a member of {above}, and sees only part of its traffic"),
            format!("attach to {above}, so that each source has one limit"),
        ));
    }
    if !is_generic
        && mode != Some(Mode::Tc)
        && let Some(vf) = vf_without_xdp(interface)?
    {
        cautions.push(Problem::new(
            format!("{interface} gets most packets through {vf}, which has no native XDP"),
            format!("attach to {interface} with --mode tc, which sees them all"),
        ));
    }
    Ok(cautions)
}

/// The device above that keeps an XDP program off this one, by having one itself.
pub fn xdp_above(interface: &Interface) -> Result<Option<Interface>> {
    let is_above = |other: &Interface| {
        let is_stacked =
            other.parent == Some(interface.index) && other.kind != Some(InfoKind::Veth);
        is_stacked || interface.controller == Some(other.index)
    };
    Ok(Interface::all()?.into_iter().find(|other| other.xdp.is_some() && is_above(other)))
}

/// Their names, if it is a bridge whose traffic meets the IP firewall at its ports.
pub fn ports_under_netfilter(interface: &Interface) -> Result<Option<String>> {
    let is_on = |family| {
        let setting =
            std::fs::read_to_string(format!("/proc/sys/net/bridge/bridge-nf-call-{family}"));
        setting.is_ok_and(|setting| setting.trim() != "0")
    };
    if interface.kind != Some(InfoKind::Bridge) || !["iptables", "ip6tables"].into_iter().any(is_on)
    {
        return Ok(None);
    }
    Ok(Some(names_of(&Vec::from_iter(&interface.members()?))))
}

fn names_of(ports: &[&Interface]) -> String {
    const SHOWN: usize = 12;
    let mut names: Vec<_> = ports.iter().take(SHOWN).map(ToString::to_string).collect();
    names.extend((ports.len() > SHOWN).then(|| "...".into()));
    if names.is_empty() { "none yet".into() } else { names.join(", ") }
}

fn bridge(interface: &Interface, ports: &[&Interface]) -> Problem {
    let names = names_of(ports);
    Problem::new(
        format!(
            "{interface} is a bridge, so what passes between its ports ({names}) is not limited"
        ),
        format!(
            "to limit that too, attach to each port that it arrives on, and not to {interface}"
        ),
    )
}

/// Generic XDP turns GRO off only on its own device, and cannot tell what a packet is made of.
fn merged_below(interface: &Interface, parent: Option<&Interface>) -> Problem {
    let or_below = parent.map(|parent| format!(", or attach to {parent}, which is faster"));
    Problem::new(
        format!("in generic mode, packets that are merged below {interface} count as one"),
        format!("for exact limits in packets, use --mode tc{}", or_below.unwrap_or_default()),
    )
}
