use std::net::IpAddr;

use limiter_common::layout::counters::Reason;
use limiter_tests::{
    everywhere::Everywhere,
    frames::{Frame, fragments, ip, udp_between, v4},
    scripted::{Link, policy, secs},
};
use limiter_user::policy::Direction;

const POLICY: &str = "rule = [
    { name = 'dns', protocol = 'udp', port = 53, limit = [{ rate = '1/min', capacity = 6 }] },
    { name = 'vpn', protocol = 'udp', port = 51820 },
    { name = 'ntp', source_port = 123, action = 'drop' },
    { name = 'small', length = '0-100', action = 'drop' },
    { name = 'rest', limit = [{ rate = '1/min', capacity = 10 }] },
]";

fn sources() -> [IpAddr; 2] {
    [v4(1), ip("2001:db8::1")]
}

/// Two large fragments and a small one.
fn datagram(source: IpAddr, port: u16, id: u16) -> Vec<Frame> {
    fragments(&udp_between(source, 4000, port, 2000), id, 1000)
}

fn rules_of(limiter: &mut Everywhere, frames: &[Frame]) -> Vec<String> {
    frames.iter().map(|frame| limiter.rule_of(frame).unwrap()).collect()
}

#[test]
#[ignore = "needs root"]
fn later_fragments_follow_their_first() {
    let mut limiter = Everywhere::new(POLICY);
    for source in sources() {
        let [dns, vpn] = [(53, 1), (51820, 2)].map(|(port, id)| datagram(source, port, id));
        let interleaved = [&dns[0], &vpn[0], &vpn[2], &dns[1], &vpn[1], &dns[2]].map(Clone::clone);
        assert_eq!(
            rules_of(&mut limiter, &interleaved),
            ["dns", "vpn", "vpn", "dns", "vpn", "dns"]
        );
        assert_eq!(limiter.passes((10..110).flat_map(|id| datagram(source, 51820, id))), 300);
        let reflected = fragments(&udp_between(source, 123, 9, 2000), 3, 1000);
        assert_eq!(rules_of(&mut limiter, &reflected), ["ntp"; 3]);
    }
}

#[test]
#[ignore = "needs root"]
fn fragments_to_another_port_do_not_fall_under_the_example_s_limit_on_dns() {
    let mut limiter = Everywhere::new(include_str!("../../examples/dns.toml"));
    assert_eq!(limiter.passes((0..700).flat_map(|id| datagram(v4(1), 4500, id))), 2100);
    assert_eq!(limiter.xdp.report().rules[0].counts.packets(), 0);
}

#[test]
#[ignore = "needs root"]
fn a_fragment_is_an_orphan_before_its_first_long_after_it_or_from_another_source() {
    let mut limiter = Everywhere::new(POLICY);
    for (source, other) in sources().into_iter().zip([v4(2), ip("2001:db8::2")]) {
        let own = datagram(source, 51820, 7);
        let others = datagram(other, 51820, 7);
        let frames = [&own[1], &own[0], &others[1], &own[1]].map(Clone::clone);
        assert_eq!(rules_of(&mut limiter, &frames), ["rest", "vpn", "rest", "vpn"]);
        limiter.wait(secs(2.1));
        assert_eq!(rules_of(&mut limiter, &own[1..2]), ["rest"]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_second_first_fragment_cannot_win_the_rest_an_exemption() {
    let mut limiter = Everywhere::new(POLICY);
    let [dns, vpn] = [53, 51820].map(|port| datagram(v4(1), port, 7));
    let frames = [&dns[0], &vpn[0], &dns[1], &vpn[0], &dns[1]].map(Clone::clone);
    assert_eq!(rules_of(&mut limiter, &frames), ["dns", "vpn", "rest", "vpn", "rest"]);
}

#[test]
#[ignore = "needs root"]
fn a_fragment_does_not_follow_into_another_policy_s_rule() {
    let mut link = Link::with_policy(POLICY);
    let pieces = datagram(v4(1), 53, 7);
    link.send(&pieces[0]);
    link.apply_at(secs(0.0), policy("rule = [{ name = 'ssh', port = 22 }, { name = 'rest' }]"));
    assert_eq!(link.rule_of(&pieces[1]).unwrap(), "rest");
}

#[test]
#[ignore = "needs root"]
fn a_ban_stops_the_rest_of_a_datagram() {
    let link = Link::with_policy(POLICY);
    let pieces = datagram(v4(1), 51820, 7);
    link.send(&pieces[0]);
    link.ban("10.0.0.1", None);
    assert_eq!(link.reason_for(&pieces[1]), Reason::Banned);
}

#[test]
#[ignore = "needs root"]
fn tc_charges_the_fragments_that_xdp_leaves_to_it() {
    let mut link = Link::with_policy(
        "rule = [{ name = 'slow', port = 53, action = 'delay', limit = [{ rate = '1000pps' }] }]",
    );
    for piece in datagram(v4(1), 53, 7) {
        link.send(&piece);
        assert!(link.passes_tc(Direction::Ingress, &piece));
    }
    let report = link.report();
    assert_eq!((report.counts.passed.packets, report.rules[0].counts.passed.packets), (3, 3));
}
