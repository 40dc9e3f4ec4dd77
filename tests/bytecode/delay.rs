use limiter_common::layout::counters::Reason;
use limiter_tests::{
    frames::{ip, mirror, udp_between, udp_of_size, v4},
    scripted::{Drop, Link, Pass, secs},
};
use limiter_user::policy::Direction;

#[test]
#[ignore = "needs root"]
fn xdp_only_checks_and_drops_what_tc_would_hold_too_long() {
    let mut link = Link::limited("--rate 100kB/s --capacity 1000 --action delay --max-delay 30ms");
    let frame = udp_of_size(v4(1), 1000);
    assert_eq!(link.passes_at(secs(0.0), &frame, 50), 50);
    assert_eq!(link.report().counts.packets(), 0);
    assert_eq!(
        [(); 5].map(|()| link.passes_tc(Direction::Ingress, &frame)),
        [true, true, true, true, false]
    );
    assert_eq!([link.send(&frame), link.send(&udp_of_size(v4(2), 1000))], [Drop, Pass]);
    assert_eq!(
        (link.counted(Reason::Delayed), link.report().totals.delay),
        (3, secs(0.01 + 0.02 + 0.03))
    );
    assert_eq!(link.send_at(secs(0.01), &frame, 1), [Pass]);
}

#[test]
#[ignore = "needs root"]
fn tc_leaves_alone_what_xdp_has_charged() {
    let mut link = Link::with_policy(
        "rule = [{ name = 'drop', from = '10.0.0.1', limit = [{ rate = 1 }] }, { name = 'delay', action = 'delay', limit = [{ rate = 1 }] }]",
    );
    let frame = udp_of_size(v4(1), 100);
    assert_eq!((link.send(&frame), link.passes_tc(Direction::Ingress, &frame)), (Pass, true));
    assert_eq!(link.report().counts.packets(), 1);
}

#[test]
#[ignore = "needs root"]
fn tc_neither_delays_a_reply_nor_counts_it_again() {
    let mut link = Link::limited("--rate 100pps --capacity 1 --action delay --allow-replies");
    let frame = udp_between(ip("192.0.2.7"), 53, 50_000, 18);
    link.passes_tc(Direction::Egress, &mirror(&frame));
    for _ in 0..20 {
        assert_eq!((link.send(&frame), link.passes_tc(Direction::Ingress, &frame)), (Pass, true));
    }
    assert_eq!((link.counted(Reason::Reply), link.report().counts.packets()), (20, 20));
}
