//! Limits at the top of a policy.

use limiter_common::layout::counters::Reason;
use limiter_tests::{
    everywhere::Everywhere,
    frames::{Frame, changed, mirror, udp_between, v4},
    scripted::{Link, Pass, policy, secs},
};
use limiter_user::policy::Direction;

const POLICY: &str = "allow = '10.0.0.99'
    limit = [{ per = 'all', rate = '40/min', share = 'first-come' }]
    rule = [
        { name = 'limited', port = 1, limit = [{ rate = '10/min' }] },
        { name = 'free', port = 2 },
        { name = 'dropped', port = 3, action = 'drop' },
    ]";

fn to_port(port: u16, times: usize) -> Vec<Frame> {
    vec![udp_between(v4(1), 9, port, 18); times]
}

#[test]
#[ignore = "needs root"]
fn it_holds_over_every_rule_and_over_what_matches_none() {
    let mut limiter = Everywhere::new(POLICY);
    let orphans = to_port(1, 5).into_iter().map(|frame| changed(frame, 20, &[0, 1]));
    assert_eq!(limiter.passes(orphans), 5);
    assert_eq!(
        [(1, 50), (3, 50), (2, 15), (4, 50), (2, 5)]
            .map(|(port, times)| limiter.passes(to_port(port, times))),
        [10, 0, 15, 10, 0]
    );
    assert_eq!(limiter.passes([udp_between(v4(2), 9, 1, 18), udp_between(v4(99), 9, 1, 18)]), 1);
    assert_eq!(limiter.xdp.counted(Reason::TotalLimit), 40 + 5 + 1);
    assert_eq!(limiter.xdp.counts_of(v4(1)).unwrap().passed.packets, 40);
}

#[test]
#[ignore = "needs root"]
fn a_source_has_one_bucket_there_whichever_rules_it_meets() {
    let mut limiter = Everywhere::new(
        &POLICY.replace("per = 'all', rate = '40/min', share = 'first-come'", "rate = '12/min'"),
    );
    assert_eq!([1, 2, 4].map(|port| limiter.passes(to_port(port, 8))), [8, 4, 0]);
    assert_eq!(limiter.passes([udp_between(v4(2), 9, 4, 18)]), 1);
}

#[test]
#[ignore = "needs root"]
fn it_needs_no_rule_and_keeps_its_debt_as_rules_come_and_go() {
    let alone = "limit = [{ per = 'all', rate = '40/min', share = 'first-come' }]";
    let mut link = Link::with_policy(alone);
    let frame = udp_between(v4(1), 9, 2, 18);
    assert_eq!(link.passes_at(secs(0.0), &frame, 15), 15);
    link.apply_at(secs(0.0), policy(POLICY));
    assert_eq!(link.passes_at(secs(0.0), &frame, 15), 15);
    link.apply_at(secs(0.0), policy(&alone.replace("'40/min'", "'60/min', capacity = 40")));
    assert_eq!(link.passes_at(secs(0.0), &frame, 15), 10);
    assert!((9..=10).contains(&link.passes_at(secs(10.0), &frame, 15)));
}

#[test]
#[ignore = "needs root"]
fn each_direction_has_a_bucket_of_its_own() {
    let mut link = Link::with_policy(&POLICY.replace("port = 2", "port = 2, direction = 'both'"));
    let frame = udp_between(v4(1), 9, 4, 18);
    assert_eq!(link.passes_at(secs(0.0), &frame, 50), 40);
    assert_eq!((0..50).filter(|_| link.passes_tc(Direction::Egress, &mirror(&frame))).count(), 40);
}

#[test]
#[ignore = "needs root"]
fn it_holds_what_a_dry_rule_matches_and_is_charged_once() {
    let link = Link::with_policy(&POLICY.replace("port = 2", "port = 2, dry_run = true"));
    assert_eq!([2, 4].map(|port| link.passes_at(secs(0.0), &to_port(port, 1)[0], 50)), [40, 0]);
    let dry = Link::with_policy(&format!("dry_run = true\n{POLICY}"));
    assert!(to_port(4, 50).iter().all(|frame| dry.send(frame) == Pass));
    assert_eq!(dry.counted(Reason::DryRun), 10);
}

#[test]
#[ignore = "needs root"]
fn it_can_delay() {
    let mut link =
        Link::with_policy("limit = [{ per = 'all', rate = 100, capacity = 1, action = 'delay' }]");
    let frame = udp_between(v4(1), 9, 4, 18);
    let passed =
        (0..20).filter(|_| link.send(&frame) == Pass && link.passes_tc(Direction::Ingress, &frame));
    assert_eq!((passed.count(), link.counted(Reason::Delayed)), (6, 5));
}
