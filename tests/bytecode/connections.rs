//! The table of connections, on a scripted clock.

use std::net::IpAddr;

use etherparse::{Icmpv4Type, Icmpv6Type, icmpv4::DestUnreachableHeader};
use limiter_common::{
    connections::Room,
    layout::{connections::CONNECTIONS, counters::Reason},
};
use limiter_tests::{
    frames::{ETHERNET_LENGTH, Frame, from, ip, mirror, udp_between, v4},
    scripted::{BOOT, Link, secs},
};
use limiter_user::policy::Direction::Egress;

const ONLY_CONNECTIONS: &str = "allow_replies = true
    rule = [{ name = 'open', established = true }, { name = 'rest', action = 'drop' }]";
const OPEN_TO_ALL: &str = "allow_replies = true\nlimit = [{ rate = '1000000pps' }]";

const PEERS: [&str; 2] = ["198.51.100.7", "2001:db8::7"];

/// From the peer's port 443.
fn segment(peer: IpAddr, port: u16, flags: &str, [sequence, acknowledged]: [u32; 2]) -> Frame {
    let mut segment = from(peer).tcp(443, port, sequence, 1000);
    for flag in flags.chars() {
        segment = match flag {
            'S' => segment.syn(),
            'R' => segment.rst(),
            'F' => segment.fin(),
            _ => segment.ack(acknowledged),
        };
    }
    let mut frame = Frame::new();
    segment.write(&mut frame, &[]).unwrap();
    frame
}

/// This side sends the frame's mirror image.
fn send_out(link: &mut Link, frame: &[u8]) {
    assert!(link.passes_tc(Egress, &mirror(frame)));
}

/// A router says that the mirror image of this frame was too big.
fn too_big(frame: &[u8]) -> Frame {
    let mut error = Frame::new();
    let quoted = &mirror(frame)[ETHERNET_LENGTH..];
    let for_ipv4 = DestUnreachableHeader::FragmentationNeeded { next_hop_mtu: 1400 };
    match quoted[0] >> 4 {
        4 => from(ip("203.0.113.1"))
            .icmpv4(Icmpv4Type::DestinationUnreachable(for_ipv4))
            .write(&mut error, &quoted[..28]),
        _ => from(ip("2001:db8:1::1"))
            .icmpv6(Icmpv6Type::PacketTooBig { mtu: 1400 })
            .write(&mut error, quoted),
    }
    .unwrap();
    error
}

fn held(link: &Link, room: Room) -> u64 {
    let table = link.program.state.connections().unwrap().unwrap();
    table.count(room, BOOT.as_nanos() as u64).unwrap()
}

#[test]
#[ignore = "needs root"]
fn an_error_passes_a_deny_list_only_if_it_quotes_a_connection_of_this_side() {
    let mut link = Link::with_policy("allow_replies = true\ndeny = ['0.0.0.0/0', '2000::/3']");
    for peer in PEERS.map(ip) {
        send_out(&mut link, &segment(peer, 50_000, "S", [1, 0]));
        send_out(&mut link, &udp_between(peer, 53, 50_001, 18));
        for (quoted, reason) in [
            (segment(peer, 50_000, "A", [2, 2]), Reason::Reply),
            (udp_between(peer, 53, 50_001, 18), Reason::Reply),
            (segment(peer, 50_001, "A", [2, 2]), Reason::Denied),
            (udp_between(peer, 54, 50_001, 18), Reason::Denied),
        ] {
            assert_eq!(link.reason_for(&too_big(&quoted)), reason);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn an_answer_exempts_its_client_on_no_port() {
    let mut link = Link::with_policy(OPEN_TO_ALL);
    for peer in PEERS.map(ip) {
        for (theirs, ours) in [(40_000, 53), (53, 50_000), (123, 123), (27_015, 27_015)] {
            let datagram = udp_between(peer, theirs, ours, 18);
            // The port also opens connections of its own, as a resolver's or a game's does.
            send_out(&mut link, &udp_between(v4(1), theirs, ours, 18));
            for second in [0.0, 100.0, 200.0] {
                link.set_time(secs(second));
                assert_eq!(link.reason_for(&datagram), Reason::WithinLimit, "{theirs} {ours}");
                send_out(&mut link, &datagram);
            }
            link.set_time(secs(0.0));
        }
        link.send(&segment(peer, 50_000, "S", [7, 0]));
        send_out(&mut link, &segment(peer, 50_000, "SA", [100, 8]));
        assert_eq!(link.reason_for(&segment(peer, 50_000, "A", [8, 101])), Reason::WithinLimit);
    }
}

#[test]
#[ignore = "needs root"]
fn a_client_is_established_only_once_it_has_acknowledged_the_right_number() {
    let mut link = Link::with_policy(ONLY_CONNECTIONS);
    for peer in PEERS.map(ip) {
        send_out(&mut link, &segment(peer, 80, "SA", [100, 8]));
        for (acknowledged, rule) in [(100, "rest"), (102, "rest"), (101, "open"), (5000, "open")] {
            let frame = segment(peer, 80, "A", [8, acknowledged]);
            assert_eq!(link.rule_of(&frame).unwrap(), rule, "{acknowledged}");
        }
        assert_eq!(link.rule_of(&too_big(&segment(peer, 80, "A", [1, 1]))).unwrap(), "open");
    }
}

#[test]
#[ignore = "needs root"]
fn a_forged_flood_that_is_answered_adds_no_connection_and_ends_none() {
    let policy = "allow_replies = true\nrule = [{ name = 'open', established = true }]";
    let mut link = Link::with_policy(policy);
    let peer = ip(PEERS[0]);
    send_out(&mut link, &segment(peer, 50_000, "S", [1, 0]));
    send_out(&mut link, &segment(peer, 50_000, "A", [2, 2]));
    for source in (0..3000).map(v4) {
        let datagram = udp_between(source, 53, 50_000, 18);
        for (forged, answer) in [
            (segment(source, 80, "S", [7, 0]), segment(source, 80, "SA", [100, 8])),
            (segment(source, 80, "A", [8, 555]), segment(source, 80, "A", [101, 8])),
            (segment(source, 50_000, "SA", [7, 9]), segment(source, 50_000, "R", [9, 0])),
            (datagram.clone(), datagram),
        ] {
            link.send(&forged);
            send_out(&mut link, &answer);
        }
    }
    link.send(&segment(peer, 50_000, "R", [999, 0]));
    assert_eq!([Room::Opened, Room::Accepted].map(|room| held(&link, room)), [1, 0]);
    link.set_time(secs(3600.0));
    assert_eq!(link.reason_for(&segment(peer, 50_000, "A", [2, 2])), Reason::Reply);
}

#[test]
#[ignore = "needs root"]
fn a_connection_ends_when_it_is_closed_or_idle() {
    let mut link = Link::with_policy(ONLY_CONNECTIONS);
    let peer = ip(PEERS[0]);
    let datagram = udp_between(peer, 53, 50_000, 18);
    send_out(&mut link, &datagram);
    for (port, flags) in [(1, "S"), (1, "A"), (2, "S"), (2, "A"), (2, "FA"), (3, "S")] {
        send_out(&mut link, &segment(peer, port, flags, [1, 1]));
    }
    let [open, closed, unanswered] = [1, 2, 3].map(|port| segment(peer, port, "A", [1, 1]));
    let replies_at = |seconds| {
        link.set_time(secs(seconds));
        [&open, &closed, &unanswered, &datagram].map(|it| link.reason_for(it) == Reason::Reply)
    };
    assert_eq!(replies_at(170.0), [true; 4]);
    assert_eq!(replies_at(400.0), [true, false, false, false]);
    assert_eq!(replies_at(4.9 * 86_400.0), [true, false, false, false]);
    assert_eq!(replies_at(5.1 * 86_400.0), [false; 4]);
}

#[test]
#[ignore = "needs root"]
fn there_is_room_for_a_million_and_a_full_table_pushes_none_out() {
    use limiter_common::connections::{entry::Phase, table};

    let mut link = Link::with_policy(ONLY_CONNECTIONS);
    let answer = |number| udp_between(v4(number), 53, 50_000, 18);
    (0..100).for_each(|number| send_out(&mut link, &answer(number)));
    let connections = link.program.state.connections().unwrap().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut fill = |count| {
        for _ in 0..count {
            let now = BOOT.as_nanos() as u64;
            table::add(&connections, Room::Opened, random.u64(..) | 1, Phase::Open, now);
        }
    };
    fill(CONNECTIONS - 100);
    assert_eq!(connections.state().overflows.get(), 0);

    fill(4 * CONNECTIONS);
    let before = connections.state().overflows.get();
    (100..200).for_each(|number| send_out(&mut link, &answer(number)));
    assert_eq!(connections.state().overflows.get() - before, 100);
    assert!((0..100).all(|number| link.reason_for(&answer(number)) == Reason::Reply));
}
