//! Sources that are not what they seem.

use limiter_common::layout::counters::Reason;
use limiter_tests::{
    everywhere::Everywhere,
    frames::{
        Frame, SENDER_MAC, changed, ethernet, in_pppoe, ip, labelled, tagged, udp, udp_between, v4,
    },
    scripted::{Drop, Link, Pass, policy, secs},
};
use limiter_user::offline::Engine;

const TEN: &str = "rule = [{ name = 'ten', limit = [{ rate = '10/min', capacity = 10 }] }]";
const BANNING: &str = "rule = [{ name = 'ten', ban = { after = 5, within = '1m', for = '1h' }, \
    limit = [{ rate = '10/min', capacity = 10 }] }]";

fn discover(client: u8) -> Frame {
    changed(udp_between(ip("0.0.0.0"), 68, 67, 300), 11, &[client])
}

#[test]
#[ignore = "needs root"]
fn each_dhcp_client_has_a_bucket_and_no_list_of_reserved_networks_stops_it() {
    for toml in [TEN.into(), BANNING.into(), format!("deny = '0.0.0.0/8'\n{TEN}")] {
        let link = Link::with_policy(&toml);
        let replay = Engine::new(policy(&toml), 4096);
        assert_eq!(link.passes_at(secs(0.0), &discover(0), 100), 10);
        for client in 1..=50 {
            let frame = if client % 2 == 0 {
                discover(client)
            } else {
                tagged(&discover(client), &[0x8100])
            };
            assert_eq!([link.send(&frame), replay.send(0, &&frame[..])], [Pass; 2], "{toml}");
        }
        assert_eq!(link.counted(Reason::Banned), 0);
        assert!(link.report().sources.is_empty());
    }
}

#[test]
#[ignore = "needs root"]
fn other_packets_from_no_address_gain_nothing_by_their_mac_address() {
    let link = Link::with_policy(TEN);
    let frames = (0..50).map(|n| changed(udp_between(ip("0.0.0.0"), 68, 53, 300), 11, &[n]));
    assert_eq!(frames.filter(|frame| link.send(frame) == Pass).count(), 10);
}

#[test]
#[ignore = "needs root"]
fn rules_and_the_allow_list_know_a_dhcp_client_as_no_address() {
    let rules = "rule = [{ name = 'lan', from = '10.0.0.0/8' }, { name = 'new', from = '0.0.0.0', port = 67 }]";
    assert_eq!(Link::with_policy(rules).rule_of(&discover(1)).unwrap(), "new");
    let allowing = Link::with_policy(&format!("allow = '0.0.0.0'\n{TEN}"));
    assert_eq!(allowing.reason_for(&discover(1)), Reason::Allowed);
}

#[test]
#[ignore = "needs root"]
fn each_link_local_neighbour_is_a_source_and_is_banned_alone() {
    let mut limiter = Everywhere::new(TEN);
    assert_eq!(limiter.passes(vec![udp(ip("fe80::1")); 100]), 10);
    assert_eq!(limiter.passes([udp(ip("fe80::2"))]), 1);
    assert_eq!(limiter.xdp.report().sources[0].source.to_string(), "fe80::1");

    let link = Link::with_policy(BANNING);
    link.passes_at(secs(0.0), &udp(ip("fe80::1")), 100);
    let reasons = ["fe80::1", "fe80::2"].map(|source| link.reason_for(&udp(ip(source))));
    assert_eq!(reasons, [Reason::Banned, Reason::WithinLimit]);
}

#[test]
#[ignore = "needs root"]
fn a_neighbour_s_debt_outlasts_a_change() {
    let mut link = Link::with_policy(TEN);
    let frame = udp(ip("fe80::1"));
    link.passes_at(secs(0.0), &frame, 10);
    link.set_at(secs(0.0), "--capacity 11");
    assert_eq!(link.send(&frame), Drop);
}

#[test]
#[ignore = "needs root"]
fn a_source_behind_nat64_is_the_ipv4_address_that_it_stands_for() {
    let mut limiter = Everywhere::new(TEN);
    assert_eq!(limiter.passes(vec![udp(ip("64:ff9b::c633:6407")); 100]), 10);
    assert_eq!(limiter.passes([udp(ip("64:ff9b::cb00:7109"))]), 1);
    assert_eq!(limiter.passes([udp(ip("198.51.100.7"))]), 0);
    assert_eq!(limiter.xdp.report().sources[0].source.to_string(), "198.51.100.7");
}

#[test]
#[ignore = "needs root"]
fn lists_bans_and_rules_name_it_by_either_address() {
    let toml = "allow = ['10.0.0.1', '64:ff9b::a00:2']
        deny = ['10.0.0.0/30', '64:ff9b::a00:4']
        rule = [{ name = 'six', from = '64:ff9b::a00:7' }, { name = 'four', from = '10.0.0.8', port = 9 }]";
    let link = Link::with_policy(toml);
    ["10.0.0.5", "64:ff9b::a00:6"].iter().for_each(|prefix| link.ban(prefix, None));
    let frame = |n| udp(ip(&format!("64:ff9b::a00:{n}")));
    use Reason::{Allowed, Banned, Denied};
    let reasons = [1, 2, 3, 4, 5, 6].map(|n| link.reason_for(&frame(n)));
    assert_eq!(reasons, [Allowed, Allowed, Denied, Denied, Banned, Banned]);
    assert_eq!([7, 8].map(|n| link.rule_of(&frame(n)).unwrap()), ["six", "four"]);
}

#[test]
#[ignore = "needs root"]
fn mpls_labels_do_not_hide_a_packet() {
    let mut limiter = Everywhere::new(TEN);
    for (source, labels) in [(v4(1), 1), (ip("2001:db8::1"), 2), (v4(2), 16)] {
        assert_eq!(limiter.passes(vec![labelled(&udp(source), labels); 100]), 10);
        assert_eq!(limiter.passes([udp(source)]), 0);
    }
    let under_all = tagged(&in_pppoe(&labelled(&udp(v4(1)), 16), &[2, 0x81]), &[0x8100; 4]);
    let pseudowire = labelled(&ethernet(SENDER_MAC, 0, &[0; 60]), 1);
    let reasons = [under_all, pseudowire, labelled(&udp(v4(3)), 17)]
        .map(|frame| limiter.xdp.reason_for(&frame));
    assert_eq!(reasons, [Reason::SourceLimit, Reason::NotIp, Reason::Malformed]);
    assert_eq!(limiter.xdp.counts_of(v4(2)).unwrap().passed.bytes, 10 * 46);
}
