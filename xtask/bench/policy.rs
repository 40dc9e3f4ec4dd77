//! A policy of sixteen rules and a deny list of 100,000 prefixes, beside the same in nftables.

use std::net::Ipv4Addr;

use fastrand::Rng;
use limiter_tests::{
    frames::{udp_between, v4},
    scripted::policy,
};

use crate::{
    netfilter::measure,
    print_table, ratio,
    rig::{Rig, meter_set},
    rows,
    subject::{ROOM, Subject},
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
    let mut rules = String::from("ip saddr @denied drop\n");
    for port in PORTS {
        sets += &meter_set(&format!("port{port}"), ROOM);
        let meter = format!(
            "update @port{port} {{ ip saddr limit rate over 1000/second burst 100 packets }}"
        );
        // The second rule ends the search as `accept` would, so that the first match decides.
        sets += &format!("chain rule{port} {{\n{meter} counter drop\ncounter drop\n}}\n");
        rules += &format!("udp dport {port} goto rule{port}\n");
    }

    let [nftables, limiter, previous] = rows(|sending| {
        let pairs = [
            [Rig::nftables(&sets, &rules), Rig::nftables("", "")],
            [Rig::xdp(Subject::with_policy(&policy, ROOM)), Rig::xdp(Subject::only_drop())],
            [Rig::xdp(Subject::previous(&policy, ROOM)), Rig::xdp(Subject::only_drop())],
        ];
        // Each source keeps to one port, so that there are as many buckets as sources.
        measure(pairs, sending, |source| {
            udp_between(v4(source), 40_000, PORTS.start + ((source + 7) % 16) as u16, 18)
        })
    });
    print_table(
        "Nanoseconds per packet over veth with 16 rules and 100,000 denied prefixes",
        &[
            ("nftables", nftables, 0),
            ("Previous release", previous, 0),
            ("limiter", limiter, 0),
            ("nftables / limiter", ratio(nftables, limiter), 1),
            ("Target", [2.0; 5], 1),
        ],
    );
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
