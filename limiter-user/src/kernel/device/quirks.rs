//! What the drivers of servers need for native XDP, and when they interrupt traffic.
//!
//! These facts are read from the source of Linux 6.12. docs/hosts.md has them as a table.

use anyhow::Result;

use super::{Interface, driver};

pub const HYPER_V: &str = "hv_netvsc";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resets {
    Never,
    /// When the first program comes, and when the last one goes.
    AtAttach,
    /// When one program replaces another too.
    AtEveryProgram,
}

/// Each driver's name, when it takes the link down, and what it needs.
const DRIVERS: &[(&str, Resets, &str)] = &[
    ("bnxt_en", Resets::AtEveryProgram, "combined channels, and a spare transmit ring for each"),
    (
        "bonding",
        Resets::Never,
        "the mode balance-rr, active-backup, balance-xor or 802.3ad, and members that have native XDP and no program",
    ),
    ("ena", Resets::AtAttach, "an MTU of at most 3498, and at most half of its channels in use"),
    (
        "gve",
        Resets::AtEveryProgram,
        "an MTU of at most 2032, LRO off, at most half of its queues in use, and the GQI-QPL queue format",
    ),
    (HYPER_V, Resets::Never, "an MTU of at most 3506, and LRO off"),
    ("i40e", Resets::AtAttach, "an MTU of at most 9702"),
    ("ice", Resets::AtAttach, "its DDP firmware, and a spare transmit queue for every two CPUs"),
    ("igb", Resets::AtAttach, "an MTU of at most 3046"),
    ("igc", Resets::AtEveryProgram, "an MTU of at most 1500"),
    ("ixgbe", Resets::AtAttach, "an MTU of at most 3046, and LRO, SR-IOV and DCB off"),
    ("mlx5_core", Resets::AtAttach, "LRO and rx-gro-hw off"),
    (
        "virtio_net",
        Resets::Never,
        "mergeable receive buffers, and offloads that the guest may turn off",
    ),
];

/// What the driver needs for native XDP, as a clause.
pub fn needs(driver: &str) -> Option<String> {
    let (name, _, needs) = DRIVERS.iter().find(|(name, ..)| *name == driver)?;
    Some(format!("{name} needs {needs}"))
}

/// The first driver that resets at least so often: the interface's own, or one that it hands its
/// program to.
pub fn resetting_driver(interface: &Interface, at_least: Resets) -> Result<Option<String>> {
    let mut drivers = Vec::from_iter(driver::name(interface));
    if drivers.iter().any(|own| ["bonding", HYPER_V].contains(&own.as_str())) {
        drivers.extend(interface.members()?.iter().filter_map(driver::name));
    }
    Ok(drivers.into_iter().find(|driver| resets(driver) >= at_least))
}

fn resets(driver: &str) -> Resets {
    DRIVERS.iter().find(|(name, ..)| *name == driver).map_or(Resets::Never, |facts| facts.1)
}

#[test]
fn the_manual_has_the_same_drivers_and_resets() {
    let manual = include_str!("../../../../docs/hosts.md");
    for (name, ..) in DRIVERS {
        let row = manual.lines().find(|line| line.starts_with(&format!("| `{name}`"))).unwrap();
        let said = ["At attach", "At attach and upgrade"].map(|when| row.contains(when));
        let expected = [Resets::AtAttach, Resets::AtEveryProgram].map(|when| resets(name) >= when);
        assert_eq!(said, expected, "{name}");
    }
}
