//! The cost per packet on real traffic over veth, where netfilter can be measured too.

use std::path::Path;

use limiter_tests::{
    frames::{udp, udp_between},
    scripted::policy,
};

use crate::{
    chart,
    rig::{NAMES, Rig},
    subject::{DNS, Quota, ROOM, Subject},
    veth::{self, measure, scattered},
};

/// One sender is far slower than a flood, and shares its time among the subjects. So wherever it has to
/// overrun the limits of many sources, those are set lower.
const PLAIN_CASES: [(&str, u32, Quota); 5] = [
    ("Peacetime", 1000, Quota::USUAL),
    ("One flooder", 1, Quota::USUAL),
    ("1,000 flooders", 1000, Quota::SLOW),
    ("Crowd of 30,000", 30_000, Quota::SLOW),
    ("Forged", 16_000_000, Quota::USUAL),
];

/// With what every rate and capacity is divided by.
const DNS_CASES: [(&str, u32, u32); 5] = [
    ("Peacetime", 1000, 1),
    ("One flooder", 1, 1),
    ("1,000 flooders", 1000, 250),
    ("Botnet of 100,000", 100_000, 100),
    ("Forged", 16_000_000, 100),
];

pub fn run(chart: Option<&Path>) {
    let plain = PLAIN_CASES.map(|(_, sending, quota)| {
        let rigs = [
            Rig::meter(quota, ROOM),
            Rig::hashlimit(quota, ROOM),
            Rig::xdp(Subject::textbook(quota, ROOM)),
            Rig::xdp(Subject::with_policy(&quota.policy(), ROOM)),
        ];
        measure(rigs, sending, |source| udp(scattered(source)))
    });
    veth::print("One plain limit", &PLAIN_CASES.map(|case| case.0), NAMES, &plain);

    let dns = DNS_CASES.map(|(_, sending, divisor)| {
        measure(dns_rigs(divisor), sending, |source| udp_between(scattered(source), 40_000, 53, 18))
    });
    let headings = DNS_CASES.map(|case| case.0);
    let names = ["nftables", "limiter"];
    veth::print("dns.toml", &headings, names, &dns);
    if let Some(path) = chart {
        let series = [0, 1].map(|at| (names[at], dns.map(|costs| costs[at].above_floor)));
        chart::draw(path, headings, series).unwrap();
    }
}

/// The nftables rules are those for UDP alone, which is all that is sent.
fn dns_rigs(divisor: u32) -> [Rig; 2] {
    let [source, subnet, total] = [(500, 1000), (2000, 2000), (200_000, 200_000)]
        .map(|(rate, capacity)| Quota { rate: rate / divisor, capacity: capacity / divisor });
    let declarations = format!(
        "{}{}chain queries {{\n{}\n{}\nlimit rate over {}/second burst {} packets drop\n}}\n",
        source.nft_set("sources", ROOM),
        subnet.nft_set("subnets", ROOM),
        source.nft_meter("sources", "ip saddr"),
        subnet.nft_meter("subnets", "ip saddr & 255.255.255.0"),
        total.rate,
        total.capacity,
    );
    let toml = DNS
        .replace("500pps", &format!("{}pps", source.rate))
        .replace("capacity = 1000\n", &format!("capacity = {}\n", source.capacity))
        .replace("2000pps", &format!("{}pps", subnet.rate))
        .replace("200kpps", &format!("{}pps", total.rate));
    [
        Rig::nftables(&declarations, "udp dport 53 goto queries"),
        Rig::xdp(Subject::with_policy(&policy(&toml), ROOM)),
    ]
}
