use std::net::IpAddr;

use fastrand::Rng;
use limiter_common::layout::counters::Reason;
use limiter_tests::{
    frames::{
        Frame, changed, in_pppoe, ip, tagged, tcp, udp, udp_between, v4, with_extension,
        with_options,
    },
    scripted::{Drop, Link, Pass, secs},
};

const POLICY: &str = r#"
    rule = [
        { name = "office", from = ["198.51.100.0/24", "2001:db8:a::/48"] },
        { name = "other-host", to = "192.0.2.99" },
        { name = "dns", protocol = "udp", port = 53, limit = [{ rate = 1000 }] },
        { name = "ntp-replies", protocol = "UDP", source_port = [123] },
        { name = "syn", syn = true, port = [80, "8000-8010"] },
        { name = "tcp", protocol = 6 },
        { name = "ping", protocol = "icmp" },
    ]"#;

#[test]
#[ignore = "needs root"]
fn the_first_rule_that_matches_decides() {
    let four = v4(1);
    let six = ip("2001:db8::1");
    let dns = |source| udp_between(source, 5000, 53, 30);
    let extended = |count| (0..count).fold(dns(six), |frame, _| with_extension(&frame, 60, [0; 7]));
    let cases: &[(&str, Frame, Option<&str>)] = &[
        ("a source prefix before a port", dns(ip("198.51.100.255")), Some("office")),
        ("an IPv6 source prefix", dns(ip("2001:db8:a:ffff::1")), Some("office")),
        ("a destination", changed(dns(four), 30, &[192, 0, 2, 99]), Some("other-host")),
        ("a port", dns(four), Some("dns")),
        ("a port in IPv6", dns(six), Some("dns")),
        (
            "a port under tags and PPPoE",
            tagged(&in_pppoe(&dns(four), &[0, 0x21]), &[0x8100; 4]),
            Some("dns"),
        ),
        ("a port after IP options", with_options(&dns(four)), Some("dns")),
        ("a port after eight extension headers", extended(8), Some("dns")),
        ("a source port", udp_between(four, 123, 5000, 30), Some("ntp-replies")),
        ("the same port in the other field", udp_between(four, 53, 123, 30), None),
        ("a SYN", tcp(six, 80, true, false), Some("syn")),
        ("the end of a range", tcp(four, 8010, true, false), Some("syn")),
        ("just past a range", tcp(four, 8011, true, false), Some("tcp")),
        ("a SYN-ACK", tcp(four, 80, true, true), Some("tcp")),
        ("TCP to a UDP rule's port", tcp(four, 53, false, true), Some("tcp")),
        ("ICMP that looks like port 53", changed(dns(four), 23, &[1]), Some("ping")),
        ("ICMPv6", changed(dns(six), 20, &[58]), Some("ping")),
    ];
    let link = Link::with_policy(POLICY);
    for (name, frame, rule) in cases {
        assert_eq!(link.rule_of(frame).as_deref(), *rule, "{name}");
    }
    assert_eq!(link.report().counts.passed.packets, cases.len() as u64);
}

#[test]
#[ignore = "needs root"]
fn each_rule_has_its_own_buckets_cost_and_dry_run() {
    let link = Link::with_policy(
        r#"rule = [
            { name = "tried", port = 1, dry_run = true, limit = [{ rate = 1, capacity = 2 }] },
            { name = "costly", port = 2, limit = [{ rate = 1, capacity = 9, cost = 3 }] },
        ]"#,
    );
    assert_eq!(
        [1, 2].map(|port| link.passes_at(secs(0.0), &udp_between(v4(1), 9, port, 0), 5)),
        [5, 3]
    );
    let dropped: Vec<_> =
        link.report().rules.iter().map(|rule| rule.counts.dropped.packets).collect();
    assert_eq!((dropped, link.report().would_drop.packets), (vec![3, 2], 3));
    assert_eq!(link.counts_of(v4(1)).unwrap().packets(), 5);
}

#[test]
#[ignore = "needs root"]
fn an_allowed_address_is_never_denied_and_control_traffic_never_is() {
    let link = Link::with_policy("allow = ['10.0.0.1']\ndeny = ['0.0.0.0/0', '::/0']");
    let discovery = limiter_tests::frames::neighbour_solicitation(ip("fe80::1"), 255);
    assert_eq!(
        [udp(v4(1)), udp(v4(2)), udp(ip("fe80::1")), discovery].map(|frame| link.send(&frame)),
        [Pass, Drop, Drop, Pass]
    );
    assert_eq!(
        (link.counted(Reason::Denied), link.counts_of(v4(2)).unwrap().dropped.packets),
        (2, 1)
    );
}

/// The addresses whose top `length` bits are those of `bits`.
#[derive(Clone, Copy)]
struct Block {
    bits: u128,
    length: u32,
    is_ipv6: bool,
}

impl Block {
    /// Drawn from few leading bits, so that blocks nest and touch.
    fn random(random: &mut Rng, shortest: u32) -> Self {
        let is_ipv6 = random.bool();
        let bits = random.u128(..) & 0xc000_ffff_0000_0003_c000_0000_0000_0007;
        Self { bits, length: random.u32(shortest..=if is_ipv6 { 128 } else { 32 }), is_ipv6 }
    }

    fn address(self) -> IpAddr {
        if self.is_ipv6 {
            self.bits.to_be_bytes().into()
        } else {
            ((self.bits >> 96) as u32).to_be_bytes().into()
        }
    }

    fn contains(self, other: Self) -> bool {
        self.is_ipv6 == other.is_ipv6 && (self.bits ^ other.bits).leading_zeros() >= self.length
    }

    fn list(blocks: &[Self]) -> Vec<String> {
        blocks.iter().map(|block| format!("{}/{}", block.address(), block.length)).collect()
    }
}

#[test]
#[ignore = "needs root"]
fn sixty_four_rules_and_long_lists_agree_with_a_linear_search() {
    let mut random = Rng::with_seed(3);
    let mut blocks = |count, shortest| {
        (0..count).map(|_| Block::random(&mut random, shortest)).collect::<Vec<_>>()
    };
    let allow = blocks(300, 26);
    let deny = blocks(3000, 28);
    let from = [(); 64].map(|()| blocks(3, 1));
    let ports = [(); 64].map(|()| random.u16(..60)).map(|first| first..=first + 12);
    let rules = (0..64).map(|n| {
        format!(
            "{{ name = '{n}', from = {:?}, port = '{}-{}' }}",
            Block::list(&from[n]),
            ports[n].start(),
            ports[n].end()
        )
    });
    let allowed = Block::list(&allow);
    let denied = Block::list(&deny);
    let link = Link::with_policy(&format!(
        "allow = {allowed:?}\ndeny = {denied:?}\nrule = [{}]",
        rules.collect::<Vec<_>>().join(",")
    ));

    let mut expected = [0; 64];
    let known = [&allow[..], &deny, &from.concat()];
    for _ in 0..20_000 {
        // An address at, just inside or just outside the edge of some block.
        let mut source = *{
            let list = random.choice(known).unwrap();
            random.choice(list).unwrap()
        };
        source.bits ^= 1 << (128 - source.length + 1).saturating_sub(random.u32(..4)).min(127);
        let port = random.u16(..70);
        let is_on = |list: &[Block]| list.iter().any(|block| block.contains(source));
        let verdict = link.send(&udp_between(source.address(), 9, port, 0));
        assert_eq!(verdict == Drop, is_on(&deny) && !is_on(&allow), "{}", source.address());
        if let Some(rule) = (0..64).find(|n| is_on(&from[*n]) && ports[*n].contains(&port)) {
            expected[rule] += u64::from(!is_on(&deny) && !is_on(&allow));
        }
    }
    let counted: Vec<_> = link.report().rules.iter().map(|rule| rule.counts.packets()).collect();
    assert_eq!(counted, expected);
    assert!(expected.iter().filter(|count| **count > 0).count() > 40, "{expected:?}");
}
