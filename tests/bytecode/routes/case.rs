//! A random policy of every feature, and traffic of every kind for it, from one seed.

use std::{net::IpAddr, time::Duration};

use fastrand::Rng;
use limiter_tests::frames::{
    Frame, arp, fragments, in_tunnel, ip, tagged, tcp, udp_carrying, with_options,
    with_traffic_class, with_ttl,
};
use limiter_user::policy::{Policy, PolicyFile};

/// Longer than any kernel's tick, so that no cached refusal outlives the instant that it was right at.
const STEP: Duration = Duration::from_millis(20);

const PEER: &str = "203.0.113.1";
const PORTS: [u16; 3] = [53, 80, 9];

/// Each has the sources of one subnet.
pub const CUSTOMERS: [&str; 2] = ["Ann", "Bob"];

const CONDITIONS: [&str; 9] = [
    "port = 53",
    "port = [53, 80]",
    "protocol = 'udp', port = 9",
    "syn = true",
    "protocol = 'udp', length = '0-200'",
    "protocol = 'udp', payload = { hex = '07' }",
    "from = ['10.0.1.0/24', 'fd00:0:2::/48']",
    "to = '192.0.2.0/24', port = 80",
    "protocol = 'tcp'",
];

pub struct Packet {
    pub time: Duration,
    pub frame: Frame,
    /// Its position in [`CUSTOMERS`], if the policy can tell that it is theirs.
    pub customer: Option<usize>,
}

pub struct Case {
    pub text: String,
    pub policy: Policy,
    pub packets: Vec<Packet>,
    /// Holds the customers file.
    dir: tempfile::TempDir,
}

impl Case {
    pub fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let has_tunnels = seed.is_multiple_of(2);
        let has_customers = has_customers(seed);
        let dir = tempfile::tempdir().unwrap();
        let rows = "name,addresses,down,up\n\
                    Ann,10.0.0.0/24 fd00::/48,100kB/s,100kB/s\nBob,10.0.1.0/24 fd00:0:1::/48,30kB/s,30kB/s";
        std::fs::write(dir.path().join("customers.csv"), rows).unwrap();
        // Not every combination is allowed.
        let (text, policy) =
            std::iter::repeat_with(|| policy_text(random, has_tunnels, has_customers))
                .take(10_000)
                .find_map(|text| {
                    let file =
                        PolicyFile::parse(&dir.path().join("policy.toml"), text.clone()).ok()?;
                    Some((text, file.policy))
                })
                .expect("some policy is valid");
        Self {
            text: format!("# Seed {seed}\n{text}"),
            policy,
            packets: traffic(random, has_tunnels),
            dir,
        }
    }

    /// Its policy with one more rule, above the one at `position`. Nothing, if that is not valid.
    pub fn with_rule(&self, rule: &str, position: usize) -> Option<Policy> {
        let mut lines = Vec::from_iter(self.text.lines().map(String::from));
        let first = lines.iter().position(|line| line == "rule = [")? + 1;
        if position == self.policy.rules.len() {
            lines[first + position - 1].push(',');
        }
        lines.insert(first + position, format!("{rule},"));
        let path = self.dir.path().join("policy.toml");
        Some(PolicyFile::parse(&path, lines.join("\n")).ok()?.policy)
    }
}

/// A rule in a dry run, for any direction, to put among those of the case with this seed.
pub fn dry_rule(seed: u64, random: &mut Rng) -> String {
    let is_for_all = random.u8(..3) == 0;
    let rule = rule(random, 0, is_for_all, has_customers(seed)).replace(", dry_run = true", "");
    let direction = ["ingress", "ingress", "both"][random.usize(..3)];
    rule.replace("'r0'", &format!("'dry', dry_run = true, direction = '{direction}'"))
}

fn has_customers(seed: u64) -> bool {
    seed % 4 < 2
}

fn policy_text(random: &mut Rng, has_tunnels: bool, has_customers: bool) -> String {
    let top = [
        (has_tunnels, format!("tunnels = '{PEER}'")),
        (has_customers, "customers = 'customers.csv'".into()),
        (random.u8(..4) == 0, "allow = '10.0.0.2'\ndeny = '10.0.2.1'".into()),
        (random.bool(), "allow_replies = true".into()),
    ];
    let mut lines = Vec::from_iter(top.into_iter().filter(|(has, _)| *has).map(|(_, line)| line));
    let count = random.usize(1..=4);
    let rules = (1..=count).map(|number| rule(random, number, number == count, has_customers));
    lines.push(format!("rule = [\n{}\n]", Vec::from_iter(rules).join(",\n")));
    lines.join("\n")
}

fn rule(random: &mut Rng, number: usize, is_last: bool, has_customers: bool) -> String {
    let mut keys = vec![format!("name = 'r{number}'")];
    if !is_last {
        keys.push(CONDITIONS[random.usize(..CONDITIONS.len())].into());
    }
    match random.u8(..16) {
        0 if !is_last => return format!("{{ {}, action = 'drop' }}", keys.join(", ")),
        1 => keys.push("dry_run = true".into()),
        2..5 => keys.push("action = 'delay'".into()),
        5 => keys.push("action = 'ecn'".into()),
        6..10 => keys.push("ban = { after = 60, within = '1s', for = '500ms' }".into()),
        _ => {}
    }
    let chances = [("source", 8), ("flow", 3), ("subnet", 5), ("destination", 1), ("all", 6)];
    let customer = has_customers.then_some(("customer", 6));
    let mut limits = Vec::new();
    for (per, chance) in chances.into_iter().chain(customer) {
        if random.u8(..10) < chance {
            limits.push(limit(random, per));
        }
    }
    keys.push(format!("limit = [{}]", limits.join(", ")));
    format!("{{ {} }}", keys.join(", "))
}

fn limit(random: &mut Rng, per: &str) -> String {
    let sharers = match per {
        "all" | "destination" => 18,
        "subnet" => 6,
        "flow" => 1,
        _ => 3,
    };
    let packets = random.u32(4..34) * sharers;
    let rate = match per == "customer" || random.u8(..4) == 0 {
        true => format!("{packets}kB/s"),
        false => format!("{packets}pps"),
    };
    format!("{{ per = '{per}', rate = '{rate}' }}")
}

/// A calm, in which sources become known, and then floods that come and go.
fn traffic(random: &mut Rng, has_tunnels: bool) -> Vec<Packet> {
    let mut packets = Vec::new();
    for step in 0..200 {
        let is_calm = step < 60 || step % 50 < 10;
        for _ in 0..random.usize(..if is_calm { 3 } else { 10 }) {
            let among = if is_calm { 9 } else { [3, 9, 36][random.usize(..3)] };
            let number = random.u32(..among);
            let (frames, is_visible) =
                datagram(random, source(number), packets.len() as u16, has_tunnels);
            let customer =
                Some(number as usize % 4).filter(|at| is_visible && *at < CUSTOMERS.len());
            let times = if is_calm { 1 } else { random.usize(1..=20) };
            for frame in std::iter::repeat_n(&frames, times).flatten() {
                packets.push(Packet { time: STEP * step, frame: frame.clone(), customer });
            }
        }
    }
    packets
}

/// Four subnets, with both families in each.
fn source(number: u32) -> IpAddr {
    let subnet = number % 4;
    let host = number / 4;
    match host % 3 {
        1 => ip(&format!("fd00:0:{subnet}:{host}::1")),
        _ => ip(&format!("10.0.{subnet}.{host}")),
    }
}

/// Its frames, and whether the policy sees their source.
fn datagram(random: &mut Rng, source: IpAddr, id: u16, has_tunnels: bool) -> (Vec<Frame>, bool) {
    let port = PORTS[random.usize(..PORTS.len())];
    let payload = vec![random.u8(6..8); [20, 100, 1200][random.usize(..3)]];
    let frame = match random.u8(..5) {
        0 => tcp(source, port, random.bool(), random.bool()),
        _ => udp_carrying(source, 40_000 + random.u16(..2), port, &payload),
    };
    let wrapped = in_tunnel(ip(PEER), Some(0), &frame);
    match random.u8(..24) {
        0 => (vec![wrapped], has_tunnels),
        1 => (fragments(&wrapped, id, 800), has_tunnels),
        2 => (fragments(&frame, id, 800), true),
        3 | 4 => (vec![tagged(&frame, &[0x8100])], true),
        5 => (vec![tagged(&frame, &[0x88a8, 0x8100])], true),
        6 => (vec![with_traffic_class(&frame, 2)], true),
        7 if source.is_ipv4() => (vec![with_options(&frame)], true),
        8 if source.is_ipv4() => (vec![with_ttl(&frame, 50)], true),
        9 => (vec![arp([2, 0, 0, 0, 0, 9])], false),
        _ => (vec![frame], true),
    }
}
