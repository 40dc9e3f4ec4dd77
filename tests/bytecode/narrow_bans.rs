//! Bans that are for one rule or one TTL, and what no automatic ban drops.

use limiter_common::layout::counters::Reason::{self, Banned};
use limiter_tests::{
    frames::{Frame, fragments, from, ip, mirror, tcp, udp_between, udp_of_size, v4, with_ttl},
    scripted::{Drop, Link, Pass, policy, secs},
};
use limiter_user::{bans::Covers, policy::Direction::Egress};

const GAME: &str = include_str!("../../examples/game.toml");

fn banning_all_udp(covers: &str) -> Link {
    let ban = format!("{{ after = 10, within = '10s', for = '1m', covers = '{covers}' }}");
    let limit = "[{ rate = 1000, capacity = 100 }]";
    let rule =
        format!("rule = [{{ name = 'udp', protocol = 'udp', ban = {ban}, limit = {limit} }}]");
    Link::with_policy(&rule).with_real_ticks()
}

fn to_the_game(source: &str) -> Frame {
    udp_between(ip(source), 40_000, 27_015, 50)
}

/// From ever new ports, as a flow's refusals bring no ban.
fn flood_the_game(link: &Link, source: &str) {
    for port in 10_000..16_000 {
        link.send(&udp_between(ip(source), port, 27_015, 50));
    }
}

fn rule(name: &str) -> Covers {
    Covers::Rule(name.parse().unwrap())
}

#[test]
#[ignore = "needs root"]
fn a_flood_in_anothers_name_closes_only_the_games_ports_to_it() {
    let mut link = Link::with_policy(GAME).with_real_ticks();
    for (forged, victim) in [("192.0.2.254", "192.0.2.254"), ("2001:db8::66", "2001:db8::53")] {
        let answer = udp_between(ip(victim), 53, 50_000, 100);
        link.passes_tc(Egress, &mirror(&answer));
        flood_the_game(&link, forged);
        // In turns, as the drop cache must not take one for another.
        for _ in 0..20 {
            assert_eq!(link.reason_for(&to_the_game(victim)), Banned);
            assert_eq!(link.reason_for(&tcp(ip(victim), 22, true, false)), Reason::WithinLimit);
            assert_eq!(link.reason_for(&answer), Reason::Reply);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn no_automatic_ban_drops_a_reply_or_upkeep() {
    for (covers, to_another_rule) in [("rule", Pass), ("all", Drop)] {
        let mut link = banning_all_udp(covers);
        let [flood, reply, dhcp] = [(53, 9), (53, 50_000), (67, 68)]
            .map(|(theirs, ours)| udp_between(v4(1), theirs, ours, 18));
        link.passes_tc(Egress, &mirror(&reply));
        link.send_at(secs(0.0), &flood, 150);
        link.set_time(secs(1.0));
        for _ in 0..20 {
            let verdicts = [&flood, &reply, &dhcp].map(|frame| link.send(frame));
            assert_eq!(verdicts, [Drop, Pass, Pass], "{covers}");
            assert_eq!(link.send(&tcp(v4(1), 22, true, false)), to_another_rule);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_known_source_that_floods_with_another_ttl_is_banned_at_that_ttl_alone() {
    let link = banning_all_udp("rule");
    let [usual, changed, third] =
        [50, 99, 120].map(|ttl| with_ttl(&udp_between(v4(1), 40_000, 9, 18), ttl));
    for tenth in 0..300 {
        link.send_at(secs(f64::from(tenth) / 10.0), &usual, 1);
    }
    link.send_at(secs(30.0), &changed, 300);
    link.set_time(secs(31.0));
    for _ in 0..20 {
        assert_eq!(link.reason_for(&changed), Banned);
        assert_eq!([&usual, &third].map(|frame| link.send(frame)), [Pass, Pass]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_ban_by_hand_follows_its_rule_by_name_and_takes_later_fragments_along() {
    let rules = |first, second| {
        let [first, second] =
            [first, second].map(|port| format!("{{ name = '{port}', port = {port} }}"));
        policy(&format!("rule = [{first}, {second}]"))
    };
    let mut link = Link::new(rules(53, 123), 4096, true).with_real_ticks();
    link.ban_from(rule("53"), "10.0.0.0/24", Some(secs(20.0)));
    link.ban_from(rule("53"), "10.0.0.1", Some(secs(5.0)));
    link.ban_from(rule("123"), "10.0.0.1", Some(secs(10.0)));
    let passing = |link: &Link, time: u16| {
        [(1, 53), (1, 123), (2, 123), (1, 9)].map(|(source, port)| {
            let pieces = fragments(&udp_between(v4(source), 9, port, 3000), port + time, 1200);
            pieces.iter().map(|piece| link.passes_at(secs(time.into()), piece, 1)).sum::<usize>()
        })
    };
    assert_eq!(passing(&link, 0), [0, 0, 3, 3]);
    link.apply_at(secs(1.0), rules(123, 53));
    assert_eq!(passing(&link, 6), [0, 0, 3, 3]);
    assert_eq!(passing(&link, 11), [0, 3, 3, 3]);
    assert_eq!(passing(&link, 21), [3; 4]);
}

#[test]
#[ignore = "needs root"]
fn a_bulk_sender_is_banned_only_far_above_its_limit() {
    let mut segment = Frame::new();
    from(v4(1)).tcp(40_000, 80, 1, 1000).ack(1).write(&mut segment, &[0; 1210]).unwrap();
    let large = udp_of_size(v4(1), 1250);
    let small = udp_of_size(v4(1), 500);
    // Each limit passes 1,000 of the large packets a second.
    for rate in ["10mbit", "1000pps"] {
        for (frame, per_second, is_banned) in [
            (&segment, 2800, false),
            (&segment, 5000, true),
            (&large, 1400, false),
            (&large, 2000, true),
            (&small, 2800, true),
        ] {
            let ban = "{ after = 500, within = '10s', for = '10m' }";
            let rule =
                format!("rule = [{{ name = 'a', ban = {ban}, limit = [{{ rate = '{rate}' }}] }}]");
            let link = Link::with_policy(&rule).with_real_ticks();
            for step in 0..500 {
                link.send_at(secs(f64::from(step) / 100.0), frame, per_second / 100);
            }
            assert_eq!(link.counted(Banned) > 0, is_banned, "{rate} {} {per_second}", frame.len());
        }
    }
}

#[test]
#[ignore = "needs root"]
fn the_acks_of_a_download_earn_no_ban_and_stray_ones_do() {
    for (condition, is_syn, is_banned) in
        [("", false, false), ("", true, true), ("established = false,", false, true)]
    {
        let ban = "ban = { after = 10, within = '10s', for = '10m' }";
        let rule =
            format!("rule = [{{ name = 'a', {condition} {ban}, limit = [{{ rate = 100 }}] }}]");
        let link = Link::with_policy(&rule);
        link.send_at(secs(0.0), &tcp(v4(1), 443, is_syn, !is_syn), 3000);
        assert_eq!(link.counted(Banned) > 0, is_banned, "{condition} {is_syn}");
    }
}

#[test]
#[ignore = "needs root"]
fn what_no_ban_drops_earns_none_and_cannot_shorten_one() {
    let mut link = banning_all_udp("all");
    let [flood, reply, dhcp] = [(53, 9), (53, 50_000), (67, 68)]
        .map(|(theirs, ours)| udp_between(v4(1), theirs, ours, 18));
    link.passes_tc(Egress, &mirror(&reply));
    for frame in [&reply, &dhcp] {
        link.send_at(secs(0.0), frame, 300);
    }
    assert_eq!(link.send_at(secs(1.0), &flood, 1), [Pass]);
}
