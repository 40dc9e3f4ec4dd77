//! A policy of sixteen rules and a deny list of 100,000 prefixes, beside the same in nftables.

use std::net::Ipv4Addr;

use fastrand::Rng;
use limiter_tests::{frames::udp_between, scripted::policy};

use crate::{
    HEADINGS, SENDING,
    rig::Rig,
    subject::{Quota, ROOM, Subject},
    veth::{self, measure, scattered},
};

const PORTS: std::ops::Range<u16> = 1000..1016;
const DENIED: usize = 100_000;

pub fn run() {
    let denied = deny_list();
    let toml_rules = PORTS.map(|port| {
        format!(r#"{{ name = "{port}", protocol = "udp", port = {port}, limit = [{{ rate = 1000, capacity = 100 }}] }}"#)
    });
    let policy = policy(&format!(
        "deny = {denied:?}\nrule = [{}]",
        toml_rules.collect::<Vec<_>>().join(", ")
    ));

    let mut sets = format!(
        "set denied {{ type ipv4_addr; flags interval; elements = {{ {} }}; }}\n",
        denied.join(", ")
    );
    for port in PORTS {
        let set = format!("port{port}");
        sets += &Quota::USUAL.nft_set(&set, ROOM);
        sets += &format!("chain rule{port} {{\n{}\n}}\n", Quota::USUAL.nft_meter(&set, "ip saddr"));
    }
    let by_port: Vec<_> = PORTS.map(|port| format!("{port} : goto rule{port}")).collect();
    let rules = format!("ip saddr @denied drop\nudp dport vmap {{ {} }}", by_port.join(", "));

    let columns = SENDING.map(|sending| {
        let rigs = [Rig::nftables(&sets, &rules), Rig::xdp(Subject::with_policy(&policy, ROOM))];
        // Each source keeps to one port, so that there are as many buckets as sources.
        measure(rigs, sending, |source| {
            udp_between(scattered(source), 40_000, PORTS.start + ((source + 7) % 16) as u16, 18)
        })
    });
    let names = ["nftables", "limiter"];
    veth::print("16 rules and 100,000 denied prefixes", &HEADINGS, names, &columns);
}

/// Distinct /24s from all over the address space. They cover under 1% of the senders.
fn deny_list() -> Vec<String> {
    let mut random = Rng::with_seed(2);
    let mut networks = std::collections::BTreeSet::new();
    while networks.len() < DENIED {
        networks.insert(random.u32(1 << 24..224 << 24) & !0xff);
    }
    networks.into_iter().map(|network| format!("{}/24", Ipv4Addr::from(network))).collect()
}
