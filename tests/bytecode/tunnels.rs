use std::net::IpAddr;

use limiter_common::layout::counters::Reason;
use limiter_tests::{
    everywhere::Everywhere,
    frames::{fragments, in_tunnel, ip, udp, udp_between, v4, with_traffic_class},
    scripted::Link,
};

const PEERS: &str = "tunnels = ['203.0.113.1', '2001:db8:f::/48']";
const TEN: &str = "{ name = 'ten', limit = [{ rate = '10/min', capacity = 10 }] }";

const GRE: Option<u8> = Some(0);

fn peers() -> [IpAddr; 2] {
    [ip("203.0.113.1"), ip("2001:db8:f::1")]
}

#[test]
#[ignore = "needs root"]
fn each_source_in_a_peer_s_tunnel_has_its_own_bucket() {
    let mut limiter = Everywhere::new(&format!("{PEERS}\nrule = [{TEN}]"));
    let mut sources =
        (0..).map(|n| if n % 3 == 0 { ip(&format!("2001:db8:0:{n}::1")) } else { v4(n) });
    for peer in peers() {
        for kind in [None, GRE, Some(0x20), Some(0xb0)] {
            let [flooder, quiet] = [(); 2].map(|()| udp(sources.next().unwrap()));
            assert_eq!(limiter.passes(vec![in_tunnel(peer, kind, &flooder); 30]), 10);
            assert_eq!(limiter.passes([in_tunnel(peer, kind, &quiet)]), 1);
            assert_eq!(limiter.passes([flooder]), 0);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn nobody_else_can_choose_a_source_by_wrapping_a_packet() {
    let mut limiter = Everywhere::new(&format!("{PEERS}\nallow = '10.0.0.1'\nrule = [{TEN}]"));
    let unknown = ip("203.0.113.2");
    let [peer, _] = peers();
    assert_eq!(limiter.passes((0..50).map(|n| in_tunnel(unknown, GRE, &udp(v4(n))))), 10);
    let twice = |n| in_tunnel(peer, GRE, &in_tunnel(v4(99), GRE, &udp(v4(n))));
    assert_eq!(limiter.passes((0..50).map(twice)), 10);
    let with_routing = |n| in_tunnel(peer, Some(0x40), &udp(v4(n)));
    assert_eq!(limiter.passes((0..50).map(with_routing)), 10);
}

#[test]
#[ignore = "needs root"]
fn lists_and_rules_see_the_inner_packet_though_the_peer_is_allowed() {
    let rules = "rule = [{ name = 'dns', protocol = 'udp', port = 53, length = 48 }]";
    let link =
        Link::with_policy(&format!("{PEERS}\nallow = '203.0.113.1'\ndeny = '10.0.0.2'\n{rules}"));
    let [peer, _] = peers();
    assert_eq!(link.rule_of(&in_tunnel(peer, GRE, &udp_between(v4(1), 1, 53, 20))).unwrap(), "dns");
    assert_eq!(link.report().counts.passed.bytes, 48 + 24);
    let reasons =
        [in_tunnel(peer, GRE, &udp(v4(2))), udp(peer)].map(|frame| link.reason_for(&frame));
    assert_eq!(reasons, [Reason::Denied, Reason::Allowed]);
}

#[test]
#[ignore = "needs root"]
fn fragments_follow_their_first_inside_a_tunnel_and_outside_it() {
    let mut limiter =
        Everywhere::new(&format!("{PEERS}\nrule = [{{ name = 'vpn', port = 51820 }}, {TEN}]"));
    for (peer, source) in peers().into_iter().zip([ip("2001:db8::1"), v4(1)]) {
        let [vpn, other] = [51820, 9].map(|port| udp_between(source, 1, port, 1400));
        let inside = |id| {
            fragments(&vpn, id, 800)
                .into_iter()
                .map(move |fragment| in_tunnel(peer, GRE, &fragment))
        };
        assert_eq!(limiter.passes((0..20).flat_map(inside)), 40);
        let outside = |frame, id| fragments(&in_tunnel(peer, GRE, frame), id, 800);
        assert_eq!(limiter.passes((0..20).flat_map(|id| outside(&vpn, id))), 40);
        assert_eq!(limiter.passes((20..40).flat_map(|id| outside(&other, id))), 10);
        assert_eq!(limiter.xdp.counts_of(source).unwrap().packets(), 40);
        assert!(limiter.xdp.counts_of(peer).is_none());
    }
}

#[test]
#[ignore = "needs root"]
fn a_mark_goes_on_the_inner_header_unless_that_would_break_the_tunnel_s_checksum() {
    let marking =
        "rule = [{ name = 'r', limit = [{ meter = 'srtcm', rate = 100, green = 'dscp:10' }] }]";
    let link = Link::with_policy(&format!("{PEERS}\n{marking}"));
    let [peer, _] = peers();
    let four = udp(v4(1));
    let six = udp(ip("2001:db8::1"));
    for (kind, inner, class) in
        [(None, &four, 40), (Some(0x80), &four, 40), (Some(0x80), &six, 0), (GRE, &six, 40)]
    {
        let expected = in_tunnel(peer, kind, &with_traffic_class(inner, class));
        assert_eq!(link.output_for(&in_tunnel(peer, kind, inner)).1, expected);
    }
}
