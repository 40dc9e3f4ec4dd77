use limiter_tests::{
    frames::{udp, udp_of_size, v4},
    scripted::{Link, secs},
};

#[test]
#[ignore = "needs root"]
fn a_new_rate_keeps_the_balance_and_the_counters() {
    let (mut link, frame) = (Link::limited("--rate 1000pps --capacity 10"), udp(v4(1)));
    assert_eq!(link.passes_at(secs(0.0), &frame, 6), 6);
    link.set_at(secs(0.0), "--rate 1/s");
    assert_eq!(link.passes_at(secs(2.0), &frame, 10), 4 + 2);
    let counts = link.counts_of(v4(1)).unwrap();
    assert_eq!((counts.passed.packets, counts.dropped.packets), (12, 4));
}

#[test]
#[ignore = "needs root"]
fn a_larger_capacity_refills_nothing() {
    let (mut link, frame) = (Link::limited("--rate 1/s --capacity 5"), udp(v4(1)));
    assert_eq!(link.passes_at(secs(0.0), &frame, 4), 4);
    link.set_at(secs(0.0), "--capacity 50");
    assert_eq!(link.passes_at(secs(0.0), &frame, 60), 1);
    assert_eq!(link.passes_at(secs(100.0), &frame, 60), 50);
}

#[test]
#[ignore = "needs root"]
fn a_smaller_capacity_leaves_no_debt() {
    let (mut link, frame) = (Link::limited("--rate 1/s --capacity 100"), udp(v4(1)));
    assert_eq!(link.passes_at(secs(0.0), &frame, 100), 100);
    link.set_at(secs(0.0), "--capacity 5");
    assert_eq!(link.passes_at(secs(1.0), &frame, 5), 1);
}

#[test]
#[ignore = "needs root"]
fn a_change_from_packets_to_bytes_keeps_each_bucket_as_full_as_it_was() {
    let (mut link, frame) = (Link::limited("--rate 1/s --capacity 10"), udp_of_size(v4(1), 1000));
    assert_eq!(link.passes_at(secs(0.0), &frame, 5), 5);
    link.set_at(secs(0.0), "--rate 1000B/s --capacity 100000");
    assert_eq!(link.passes_at(secs(0.0), &frame, 100), 50);
    assert_eq!(link.passes_at(secs(3.0), &frame, 100), 3);
    assert_eq!(link.counts_of(v4(1)).unwrap().passed.packets, 58);
}
