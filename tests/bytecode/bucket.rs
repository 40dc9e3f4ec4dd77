use std::time::Duration;

use limiter_common::layout::counters::Reason;
use limiter_tests::{
    frames::{udp, udp_of_size, v4},
    scripted::{Drop, Link, Pass, secs},
};

#[test]
#[ignore = "needs root"]
fn a_refused_packet_costs_nothing() {
    let link = Link::limited("--rate 2/s --capacity 5 --cost 2");
    let frame = udp(v4(1));
    assert_eq!(link.send_at(secs(0.0), &frame, 3), [Pass, Pass, Drop]);
    assert_eq!(link.send_at(secs(1.0), &frame, 2), [Pass, Drop]);
    assert_eq!(link.send_at(secs(4.0), &frame, 3), [Pass, Pass, Drop]);
}

#[test]
#[ignore = "needs root"]
fn an_empty_bucket_at_two_a_second_holds_three_after_a_second_and_a_half() {
    let link = Link::limited("--rate 2/s --capacity 10");
    let frame = udp(v4(1));
    assert_eq!(link.passes_at(secs(0.0), &frame, 11), 10);
    assert_eq!(link.passes_at(secs(1.5), &frame, 11), 3);
}

#[test]
#[ignore = "needs root"]
fn no_fraction_of_a_token_is_lost() {
    let link = Link::limited("--rate 10pps --capacity 7").with_real_ticks();
    let frame = udp(v4(1));
    let passed: usize =
        (0..=10_000).map(|ms| link.passes_at(Duration::from_millis(ms), &frame, 1)).sum();
    assert_eq!(passed, 100 + 7);
}

#[test]
#[ignore = "needs root"]
fn any_length_of_rest_earns_exactly_one_burst() {
    for rate in ["10gbit", "400gbit"] {
        let link = Link::limited(&format!("--rate {rate} --capacity 15000"));
        let mut time = Duration::ZERO;
        for hours in [0, 12, 24 * 365, 24 * 365 * 20] {
            time += Duration::from_hours(hours);
            assert_eq!(
                link.passes_at(time, &udp_of_size(v4(1), 1500), 12),
                10,
                "{rate}, {hours} h"
            );
        }
    }
}

#[test]
#[ignore = "needs root"]
fn one_a_day_is_exact_to_the_millisecond() {
    let link = Link::limited("--rate 1/day").with_real_ticks();
    let frame = udp(v4(1));
    assert_eq!(link.send_at(secs(0.0), &frame, 2), [Pass, Drop]);
    assert_eq!(link.send_at(secs(86_399.8), &frame, 1), [Drop]);
    assert_eq!(link.send_at(secs(86_400.0), &frame, 2), [Pass, Drop]);
}

#[test]
#[ignore = "needs root"]
fn four_hundred_gigabits_is_exact_to_the_packet() {
    let link = Link::limited("--rate 400gbit --capacity 3000");
    let frame = udp_of_size(v4(1), 1000);
    let passed: usize =
        (0..=20_000).map(|step| link.passes_at(Duration::from_nanos(step * 7), &frame, 1)).sum();
    assert_eq!(passed, 3 + 140_000 * 50 / 1000);
}

#[test]
#[ignore = "needs root"]
fn timestamps_out_of_order_create_no_tokens() {
    let link = Link::limited("--rate 2/s --capacity 5");
    let frame = udp(v4(1));
    let passed = [10.0, 9.0, 10.0].map(|time| link.passes_at(secs(time), &frame, 9));
    assert_eq!(passed, [5, 0, 0]);
}

#[test]
#[ignore = "needs root"]
fn a_frame_larger_than_the_bucket_passes_when_it_is_full_and_leaves_a_debt() {
    let link = Link::limited("--rate 1000B/s --capacity 1500");
    let merged = udp_of_size(v4(1), 7306);
    let small = udp_of_size(v4(1), 100);
    assert_eq!(link.send_at(secs(0.0), &merged, 2), [Pass, Drop]);
    assert_eq!(link.report().counts.passed.bytes, 7306);
    assert_eq!(link.send_at(secs(5.905), &small, 1), [Drop]);
    assert_eq!(link.send_at(secs(5.906), &small, 1), [Pass]);
}

#[test]
#[ignore = "needs root"]
fn a_source_in_the_drop_cache_loses_no_tokens() {
    let link = Link::limited("--rate 1000pps --capacity 100").with_real_ticks();
    let frame = udp(v4(1));
    let passed: usize =
        (0..=20_000).map(|step| link.passes_at(Duration::from_micros(step * 100), &frame, 1)).sum();
    assert_eq!(passed + link.passes_at(secs(2.02), &frame, 100), 100 + 2020);
    assert_eq!(link.counts_of(v4(1)), Some(link.report().counts));
}

#[test]
#[ignore = "needs root"]
fn a_bucket_too_shallow_for_the_drop_cache_still_gives_its_whole_rate() {
    let link = Link::limited("--rate 5000pps --capacity 2").with_real_ticks();
    let frame = udp(v4(1));
    let passed: usize =
        (0..=10_000).map(|step| link.passes_at(Duration::from_micros(step * 50), &frame, 1)).sum();
    assert_eq!(passed, 2 + 2500);
}

#[test]
#[ignore = "needs root"]
fn a_cached_drop_of_a_large_packet_lets_a_small_one_through() {
    let link = Link::limited("--rate 1000B/s --capacity 1500").with_real_ticks();
    let verdicts = [1000, 1000, 100].map(|size| link.send(&udp_of_size(v4(1), size)));
    assert_eq!(verdicts, [Pass, Drop, Pass]);
    // Enough refusals to reach the cache.
    assert_eq!(link.passes_at(secs(0.0), &udp_of_size(v4(1), 1000), 20), 0);
    assert_eq!(link.send(&udp_of_size(v4(1), 100)), Pass);
}

#[test]
#[ignore = "needs root"]
fn a_dry_run_counts_what_it_would_drop_and_drops_nothing() {
    let link = Link::limited("--rate 1/s --capacity 2 --dry-run").with_real_ticks();
    assert_eq!(link.passes_at(secs(0.0), &udp(v4(1)), 5), 5);
    assert_eq!(link.send(&udp(v4(1))[..20]), Pass);
    assert_eq!((link.counted(Reason::WithinLimit), link.counted(Reason::DryRun)), (2, 4));
    assert_eq!(link.counts_of(v4(1)).unwrap().dropped.packets, 3);
}

#[test]
#[ignore = "needs root"]
fn bytes_for_a_long_period_can_be_spent_at_once_as_packets_can() {
    let frame = udp_of_size(v4(1), 1000);
    for (rate, burst) in [("500kB/month", 500), ("300kB/10s", 300), ("400kB/s", 100)] {
        let link = Link::limited(&format!("--rate {rate}"));
        assert_eq!(link.passes_at(secs(0.0), &frame, 600), burst, "{rate}");
    }
}
