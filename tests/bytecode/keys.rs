//! Limits per destination and per flow.

use std::net::IpAddr;

use limiter_common::layout::counters::Reason;
use limiter_tests::{
    everywhere::Everywhere,
    frames::{Frame, changed, fragments, from, ip, mirror, udp, udp_between, v4},
    scripted::{Link, Pass, policy, secs},
};
use limiter_user::policy::Direction;

const GUESTS: &str =
    "rule = [{ name = 'guests', limit = [{ per = 'destination', rate = '10/min' }] }]";
const PLAYERS: &str = "rule = [{ name = 'players', ban = { after = 500, within = '1m', for = '1h' }, \
    limit = [{ per = 'flow', rate = '10/min' }, { rate = '50/min' }] }]";

/// To the address of the server's network that ends in `guest`.
fn to_guest(guest: u8, frame: Frame) -> Frame {
    let last_byte = if frame[12] == 8 { 33 } else { 53 };
    changed(frame, last_byte, &[guest])
}

fn sources() -> [IpAddr; 2] {
    [v4(1), ip("2001:db8::1")]
}

#[test]
#[ignore = "needs root"]
fn a_flood_at_one_guest_leaves_the_others_their_limit() {
    let mut limiter = Everywhere::new(GUESTS);
    assert_eq!(limiter.passes((1..=100).map(|n| to_guest(1, udp(v4(n))))), 10);
    assert_eq!(
        limiter.passes((1..=100).map(|n| to_guest(1, udp(ip(&format!("2001:db8:{n}::1")))))),
        10
    );
    assert_eq!(limiter.passes(sources().map(|source| to_guest(2, udp(source)))), 2);
    assert_eq!(limiter.xdp.counted(Reason::DestinationLimit), 180);
    assert!(limiter.xdp.report().sources.iter().all(|source| source.own_drops().packets == 0));
}

#[test]
#[ignore = "needs root"]
fn a_refusal_at_one_guest_or_in_one_flow_is_not_cached_for_the_whole_source() {
    for toml in [GUESTS, PLAYERS] {
        let link = Link::with_policy(toml).with_real_ticks();
        assert_eq!(link.passes_at(secs(0.0), &to_guest(1, udp(v4(1))), 100), 10);
        assert_eq!(link.send(&to_guest(2, udp(v4(1)))), Pass);
    }
}

#[test]
#[ignore = "needs root"]
fn a_rule_for_outgoing_traffic_alone_takes_destination_at_its_word() {
    let mut link = Link::with_policy(&GUESTS.replace("limit =", "direction = 'egress', limit ="));
    let mut sent = |guest, far_end| {
        link.passes_tc(Direction::Egress, &mirror(&to_guest(guest, udp(v4(far_end)))))
    };
    assert_eq!((1..=30).filter(|guest| sent(*guest, 1)).count(), 10);
    assert!(sent(1, 2));
}

#[test]
#[ignore = "needs root"]
fn players_behind_one_address_are_told_apart_and_changing_ports_gains_nothing() {
    let mut limiter = Everywhere::new(PLAYERS);
    for source in sources() {
        assert_eq!(limiter.passes(vec![udp_between(source, 1000, 9, 18); 600]), 10);
        assert_eq!(limiter.passes(vec![udp_between(source, 1001, 9, 18); 10]), 10);
        assert_eq!(limiter.passes((2000..2100).map(|port| udp_between(source, port, 9, 18))), 30);
    }
    let counted = [Reason::FlowLimit, Reason::SourceLimit, Reason::Banned];
    assert_eq!(counted.map(|reason| limiter.xdp.counted(reason)), [2 * 590, 2 * 70, 0]);
}

#[test]
#[ignore = "needs root"]
fn pings_are_one_flow_and_so_are_a_datagram_s_fragments() {
    let mut limiter = Everywhere::new(PLAYERS);
    let pings = (0..30).map(|sequence| {
        let mut frame = Frame::new();
        from(v4(1)).icmpv4_echo_request(1, sequence).write(&mut frame, &[]).unwrap();
        frame
    });
    assert_eq!(limiter.passes(pings), 10);
    let datagram = udp_between(v4(2), 1000, 9, 2000);
    assert_eq!(limiter.passes((0..10).flat_map(|id| fragments(&datagram, id, 1000))), 10);
}

#[test]
#[ignore = "needs root"]
fn their_debts_outlast_a_change_of_policy() {
    for toml in [GUESTS, PLAYERS] {
        let mut link = Link::with_policy(toml);
        assert_eq!(link.passes_at(secs(0.0), &udp(v4(1)), 8), 8);
        link.apply_at(secs(0.0), policy(&toml.replace("'10/min'", "'11/min', capacity = 10")));
        assert_eq!(link.passes_at(secs(0.0), &udp(v4(1)), 8), 2);
    }
}

#[test]
#[ignore = "needs root"]
fn a_table_that_is_full_of_flows_still_holds_their_source() {
    let link = Link::new(policy(PLAYERS), 8, true);
    let frames = (0..400).map(|port| udp_between(v4(1), port, 9, 18));
    assert_eq!(frames.filter(|frame| link.send(frame) == Pass).count(), 50);
}

#[test]
#[ignore = "needs root"]
fn a_source_over_its_own_limit_gets_no_slots_for_new_flows() {
    let limits = "[{ rate = '5/min' }, { per = 'flow', rate = '10/min' }]";
    let link = Link::with_policy(&format!("rule = [{{ name = 'a', limit = {limits} }}]"));
    (1..100).for_each(|port| _ = link.send(&udp_between(v4(1), port, 9, 0)));
    assert_eq!(link.report().totals.newcomers, 1 + 5);
}
