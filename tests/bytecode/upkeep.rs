//! DHCP's answers and multicast membership, under policies that drop all the rest.

use limiter_common::layout::counters::Reason;
use limiter_tests::{
    frames::{
        ETHERNET_LENGTH, Frame, SENDER_MAC, arp, changed, from, ip, mirror, udp, udp_between, v4,
        with_extension, with_ttl,
    },
    scripted::{Drop, Link, secs},
};
use limiter_user::policy::Direction::Egress;

const DENIAL: &str = "deny = ['10.0.0.0/8', '8000::/1']";
const DROP_ALL: &str = "rule = [{ name = 'web', port = 443 }, { name = 'rest', action = 'drop' }]";

fn dhcp_answer(server: u32) -> Frame {
    udp_between(v4(server), 67, 68, 300)
}

fn mld_query(hop_limit: u8) -> Frame {
    let mut query = Frame::new();
    from(ip("fe80::1")).icmpv6_raw(130, 0, [0; 4]).write(&mut query, &[0; 16]).unwrap();
    let router_alert = [0, 5, 2, 0, 0, 1, 0];
    with_extension(&changed(query, ETHERNET_LENGTH + 7, &[hop_limit]), 0, router_alert)
}

fn upkeep() -> [Frame; 4] {
    let igmp_query = with_ttl(&changed(udp(v4(1)), ETHERNET_LENGTH + 9, &[2]), 1);
    [dhcp_answer(1), udp_between(ip("fe80::1"), 547, 546, 100), mld_query(1), igmp_query]
}

#[test]
#[ignore = "needs root"]
fn upkeep_passes_and_what_only_resembles_it_does_not() {
    let others = [
        udp_between(v4(1), 53, 68, 300),
        udp_between(v4(1), 67, 53, 300),
        udp_between(ip("fd00::1"), 547, 546, 100),
        with_ttl(&udp(v4(1)), 1),
        mld_query(64),
    ];
    for policy in [DENIAL, DROP_ALL, "rule = [{ name = 'all', action = 'drop' }]"] {
        let link = Link::with_policy(policy);
        assert_eq!(upkeep().map(|frame| link.reason_for(&frame)), [Reason::Control; 4], "{policy}");
        assert_eq!(others.each_ref().map(|frame| link.send(frame)), [Drop; 5], "{policy}");
    }
}

#[test]
#[ignore = "needs root"]
fn its_limit_is_small_and_arp_does_not_share_it() {
    for policy in [DENIAL, DROP_ALL] {
        let link = Link::with_policy(policy).with_real_ticks();
        assert_eq!(link.passes_at(secs(0.0), &dhcp_answer(1), 2000), 50);
        let passes = |server| link.passes_at(secs(0.0), &dhcp_answer(server), 1);
        assert_eq!((2..1000).map(passes).sum::<usize>(), 150);
        assert_eq!(link.passes_at(secs(0.0), &arp(SENDER_MAC), 1000), 1000);
        assert_eq!(link.passes_at(secs(1.0), &dhcp_answer(1), 100), 20);
    }
}

#[test]
#[ignore = "needs root"]
fn a_rule_that_names_it_and_a_ban_by_hand_still_drop_it() {
    let link = Link::with_policy("rule = [{ name = 'rogue', source_port = 67, action = 'drop' }]");
    assert_eq!(link.reason_for(&dhcp_answer(1)), Reason::DropRule);
    for policy in [DENIAL, DROP_ALL] {
        let link = Link::with_policy(policy);
        link.ban("10.0.0.1", None);
        assert_eq!(link.reason_for(&dhcp_answer(1)), Reason::Banned);
    }
}

#[test]
#[ignore = "needs root"]
fn this_side_can_ask_under_a_rule_that_drops_all_that_goes_out() {
    let policy = "rule = [{ name = 'all', direction = 'both', action = 'drop' }]";
    let mut link = Link::with_policy(policy);
    assert_eq!(upkeep().map(|frame| link.passes_tc(Egress, &mirror(&frame))), [true; 4]);
    assert!(!link.passes_tc(Egress, &mirror(&udp(v4(1)))));
}
