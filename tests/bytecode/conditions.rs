use std::net::IpAddr;

use limiter_tests::{
    everywhere::Everywhere,
    frames::{
        ETHERNET_LENGTH, Frame, changed, from, ip, tcp, udp, udp_between, udp_carrying, v4,
        with_extension, with_options, with_traffic_class, with_ttl,
    },
};

fn six() -> IpAddr {
    ip("2001:db8::1")
}

/// A rule with these conditions takes each of `matching`, and none of `others`.
#[track_caller]
fn assert_matches(conditions: &str, matching: &[Frame], others: &[Frame]) {
    let mut limiter = Everywhere::new(&format!("rule = [{{ name = 'r', {conditions} }}]"));
    let mut taken = |frames: &[Frame]| -> Vec<bool> {
        frames.iter().map(|frame| limiter.rule_of(frame).is_some()).collect()
    };
    assert_eq!(taken(matching), vec![true; matching.len()], "{conditions}");
    assert_eq!(taken(others), vec![false; others.len()], "{conditions}");
}

fn padded(frame: Frame, with: u8) -> Frame {
    [frame, vec![with; 18]].concat()
}

fn flagged(source: IpAddr, flags: u8) -> Frame {
    let frame = tcp(source, 80, false, false);
    let at = frame.len() - 7;
    changed(frame, at, &[flags])
}

fn icmp(source: IpAddr, kind: u8) -> Frame {
    let mut frame = Frame::new();
    match source {
        IpAddr::V4(_) => from(source).icmpv4_raw(kind, 0, [0; 4]).write(&mut frame, b"ping"),
        IpAddr::V6(_) => from(source).icmpv6_raw(kind, 0, [0; 4]).write(&mut frame, b"ping"),
    }
    .unwrap();
    frame
}

#[test]
#[ignore = "needs root"]
fn length_is_the_packet_s_own_without_ethernet_s_padding() {
    let of = |source, payload| udp_between(source, 1, 2, payload);
    assert_matches(
        "length = ['0-28', 100]",
        &[of(v4(1), 0), padded(of(v4(1), 0), 0), of(v4(1), 72), of(six(), 52)],
        &[of(v4(1), 1), padded(of(v4(1), 1), 0), of(six(), 0), of(six(), 72)],
    );
}

#[test]
#[ignore = "needs root"]
fn ttl_and_dscp_are_read_in_both_families() {
    let hops = |limit| changed(udp(six()), ETHERNET_LENGTH + 7, &[limit]);
    assert_matches(
        "ttl = ['241-255', 0]",
        &[with_ttl(&udp(v4(1)), 241), with_ttl(&udp(v4(1)), 0), hops(255)],
        &[with_ttl(&udp(v4(1)), 240), hops(1)],
    );
    let marked = |source, class| with_traffic_class(&udp(source), class);
    assert_matches(
        "dscp = ['EF', 'cs1-af11']",
        &[marked(v4(1), 46 << 2), marked(six(), 46 << 2 | 3), marked(six(), 10 << 2)],
        &[udp(v4(1)), marked(v4(1), 46), marked(six(), 11 << 2)],
    );
}

#[test]
#[ignore = "needs root"]
fn tcp_flags_must_be_set_or_clear_as_named() {
    let like_tcp = udp_carrying(v4(1), 1, 2, &[0x03; 20]);
    assert_matches(
        "tcp_flags = 'SYN, fin,!ack'",
        &[flagged(v4(1), 0x03), flagged(six(), 0xeb), with_options(&flagged(v4(1), 0x03))],
        &[flagged(v4(1), 0x02), flagged(six(), 0x13), like_tcp],
    );
    assert_matches(
        "tcp_flags = 'none'",
        &[flagged(v4(1), 0), flagged(v4(1), 0xc0)],
        &[flagged(v4(1), 0x20), udp(v4(1))],
    );
    assert_matches("tcp_flags = ['syn', 'ack']", &[flagged(v4(1), 0x12)], &[flagged(v4(1), 0x02)]);
}

#[test]
#[ignore = "needs root"]
fn a_named_icmp_type_covers_both_families_and_a_number_one() {
    let like_a_ping = udp_between(v4(1), 8 << 8, 8 << 8, 4);
    assert_matches(
        "icmp_type = 'echo-request'",
        &[icmp(v4(1), 8), icmp(six(), 128)],
        &[icmp(v4(1), 128), icmp(six(), 8), icmp(v4(1), 0), like_a_ping],
    );
    assert_matches("icmp_type = 3", &[icmp(v4(1), 3)], &[icmp(six(), 3)]);
    assert_matches("protocol = 'icmpv6', icmp_type = 3", &[icmp(six(), 3)], &[icmp(v4(1), 3)]);
}

#[test]
#[ignore = "needs root"]
fn fragment_matches_any_piece_of_a_datagram() {
    let pieces = [
        changed(udp(v4(1)), 20, &[0x20, 0]),
        changed(udp(v4(2)), 20, &[0, 1]),
        with_extension(&udp(six()), 44, [0, 0, 1, 0, 0, 0, 7]),
        with_extension(&udp(six()), 44, [0, 0, 8, 0, 0, 0, 8]),
    ];
    let wholes = [
        changed(udp(v4(1)), 20, &[0x40, 0]),
        udp(six()),
        with_extension(&udp(six()), 44, [0, 0, 0, 0, 0, 0, 9]),
    ];
    assert_matches("fragment = true", &pieces, &wholes);
    assert_matches("fragment = false", &wholes, &pieces);
}

#[test]
#[ignore = "needs root"]
fn a_payload_is_found_at_its_offset_after_any_headers() {
    let query = b"\xff\xff\xff\xffTSource Engine Query\0";
    let carrying = |source, payload: &[u8]| udp_carrying(source, 1, 2, payload);
    let mut segment = Frame::new();
    let with_mss = from(v4(1)).tcp(1, 2, 3, 4).options_raw(&[2, 4, 5, 180]).unwrap();
    with_mss.write(&mut segment, query).unwrap();
    assert_matches(
        "payload = { offset = 4, text = 'TSource Engine Q' }",
        &[
            carrying(v4(1), query),
            carrying(v4(1), &query[..20]),
            with_options(&carrying(v4(1), query)),
            with_extension(&carrying(six(), query), 60, [0; 7]),
            segment,
        ],
        &[
            carrying(v4(1), &query[1..]),
            carrying(v4(1), b"\xff\xff\xff\xffTSource Engine R"),
            padded(carrying(v4(1), &query[..19]), b'Q'),
        ],
    );
    assert_matches(
        "payload = [{ hex = 'FF 54' }, { offset = 1000, hex = '0x80', mask = '80' }]",
        &[carrying(v4(1), b"\xffT"), carrying(v4(1), &[0x81; 1001])],
        &[carrying(v4(1), b"\xff"), carrying(v4(1), &[0x81; 1000]), carrying(v4(1), &[0x7f; 1001])],
    );
}

#[test]
#[ignore = "needs root"]
fn the_first_rule_wins_among_sixty_four_patterns() {
    let rules =
        (0..62).map(|n| format!("{{ name = '{n}', payload = {{ offset = {n}, hex = '01' }} }}"));
    let last = "{ name = 'last', port = 2, payload = [{ hex = '02' }, { hex = '03' }] }";
    let policy =
        format!("rule = [{}, {last}, {{ name = 'rest' }}]", rules.collect::<Vec<_>>().join(","));
    let mut limiter = Everywhere::new(&policy);
    let mut rule_of =
        |payload: &[u8]| limiter.rule_of(&udp_carrying(v4(1), 1, 2, payload)).unwrap();
    assert_eq!(rule_of(&[3, 0, 1, 1]), "2");
    assert_eq!(rule_of(&[[0; 61], [1; 61]].concat()), "61");
    assert_eq!([rule_of(&[3]), rule_of(&[4; 100])], ["last", "rest"]);
}
