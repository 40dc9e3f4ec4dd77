use limiter_common::layout::counters::Reason;
use limiter_tests::{
    everywhere::Everywhere,
    frames::{Frame, changed, ip, tcp, udp_between, v4, with_extension},
};

const TEN: &str = "limit = [{ rate = '10/min', capacity = 10 }]";

/// Each would be UDP to `port`, or a SYN, if all of it were there. Each has a source of its own.
fn unreadable(port: u16) -> [(&'static str, Frame); 6] {
    let four = |n| udp_between(v4(n), 5000, port, 30);
    let six = |n| udp_between(ip(&format!("2001:db8:{n}::1")), 5000, port, 30);
    [
        ("a later IPv4 fragment", changed(four(1), 20, &[0, 1])),
        ("a later IPv6 fragment", with_extension(&six(2), 44, [0, 0, 8, 0, 0, 0, 7])),
        ("a header cut short", four(3)[..36].to_vec()),
        ("ports that are only padding", changed(four(4), 16, &[0, 20])),
        (
            "a first fragment without TCP's flags",
            changed(tcp(v4(5), port, true, false), 16, &[0, 28, 0, 0, 0x20, 0]),
        ),
        (
            "twelve extension headers",
            (0..12).fold(six(6), |frame, _| with_extension(&frame, 60, [0; 7])),
        ),
    ]
}

#[test]
#[ignore = "needs root"]
fn what_cannot_be_read_never_earns_an_exemption() {
    let exempt = "{ name = 'vpn', protocol = 'udp', port = 51820 }, { name = 'syn', syn = true }";
    let mut limiter = Everywhere::new(&format!("rule = [{exempt}, {{ name = 'rest', {TEN} }}]"));
    for (name, frame) in unreadable(51820) {
        assert_eq!(limiter.passes(vec![frame; 100]), 10, "{name}");
    }
}

#[test]
#[ignore = "needs root"]
fn it_neither_escapes_a_port_s_limit_nor_spends_it() {
    for rest in
        ["", ", { name = 'rest' }", ", { name = 'tried', dry_run = true, limit = [{ rate = 1 }] }"]
    {
        let limited = format!(
            "{{ name = 'dns', protocol = 'udp', port = 53, {TEN} }}, {{ name = 'syn', syn = true, {TEN} }}"
        );
        let mut limiter = Everywhere::new(&format!("rule = [{limited}{rest}]"));
        for (name, frame) in unreadable(53) {
            assert_eq!(limiter.passes(vec![frame; 100]), 10, "{name}");
        }
        assert_eq!(limiter.xdp.counted(Reason::UnreadableLimit), 6 * 90);
        assert_eq!(limiter.passes(vec![udp_between(v4(1), 5000, 53, 30); 100]), 10);
    }
}

#[test]
#[ignore = "needs root"]
fn under_a_drop_rule_an_orphan_is_limited_and_not_dropped_by_guesswork() {
    let mut limiter = Everywhere::new("rule = [{ name = 'x', port = 19, action = 'drop' }]");
    let [(_, orphan), ..] = unreadable(19);
    assert_eq!(limiter.passes(vec![orphan; 150]), 100);
}

const LOOSE: &str = "{ name = 'rest', limit = [{ rate = '100mbit' }] }";

#[test]
#[ignore = "needs root"]
fn a_header_that_is_hidden_on_purpose_does_not_reach_a_looser_rule() {
    let hidden = &unreadable(22)[2..];
    for (strict, passing) in [(TEN, 10), ("action = 'drop'", 0)] {
        let rules = format!(
            "{{ name = 'syn', syn = true, {strict} }}, {{ name = 'port', port = 22, {strict} }}"
        );
        let mut limiter = Everywhere::new(&format!("rule = [{rules}, {LOOSE}]"));
        for (name, frame) in hidden {
            assert_eq!(limiter.passes(vec![frame; 30]), passing, "{name}");
        }
        let six = udp_between(ip("2001:db8::1"), 5000, 22, 30);
        let like_a_jumbogram = changed(with_extension(&six, 0, [0; 7]), 18, &[0, 0]);
        assert_eq!(limiter.rule_of(&like_a_jumbogram).unwrap(), "port");
        assert_eq!(limiter.rule_of(&unreadable(22)[0].1).unwrap(), "rest");
    }
}

#[test]
#[ignore = "needs root"]
fn nor_does_it_leave_a_strict_rule_for_a_looser_one_s_limit() {
    let loose = LOOSE.replace("'rest'", "'dns', port = 53");
    let mut limiter = Everywhere::new(&format!("rule = [{loose}, {{ name = 'rest', {TEN} }}]"));
    for (name, frame) in unreadable(9) {
        assert_eq!(limiter.passes(vec![frame; 30]), 10, "{name}");
    }
}

#[test]
#[ignore = "needs root"]
fn it_is_left_alone_where_no_limit_could_have_applied() {
    let office = "{ name = 'office', from = '10.0.0.2' }";
    let mut limiter = Everywhere::new(&format!(
        "rule = [{office}, {{ name = 'web', protocol = 'tcp', port = 80, {TEN} }}]"
    ));
    let orphan = |frame| vec![changed(frame, 20, &[0, 1]); 30];
    assert_eq!(limiter.passes(orphan(udp_between(v4(1), 1, 80, 30))), 30);
    assert_eq!(limiter.passes(orphan(tcp(v4(2), 80, false, true))), 30);
    assert_eq!(limiter.passes(orphan(tcp(v4(1), 80, false, true))), 10);
}

#[test]
#[ignore = "needs root"]
fn a_payload_in_another_fragment_does_not_escape_its_rule() {
    let rule = format!("{{ name = 'query', payload = {{ offset = 40, hex = '00' }}, {TEN} }}");
    let mut limiter = Everywhere::new(&format!("rule = [{rule}]"));
    let short = udp_between(v4(1), 1, 2, 8);
    assert_eq!(limiter.passes(vec![short.clone(); 30]), 30);
    assert_eq!(limiter.passes(vec![changed(short, 20, &[0x20, 0]); 30]), 10);
}
