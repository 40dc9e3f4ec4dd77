//! The worked examples of each meter.

use limiter_common::layout::counters::Reason::{
    self, SourceLimit as Red, WithinLimit as Green, YellowPassed as Yellow,
};
use limiter_tests::{
    frames::{ip, udp, udp_of_size, v4},
    on_two_cpus,
    scripted::{Drop, Link, Pass, secs},
};
use limiter_user::stats::Totals;

fn colours(link: &Link, seconds: f64, sizes: &[usize]) -> Vec<Reason> {
    link.set_time(secs(seconds));
    sizes.iter().map(|size| link.reason_for(&udp_of_size(v4(1), *size))).collect()
}

#[test]
#[ignore = "needs root"]
fn a_loose_bucket_borrows_where_a_strict_one_refuses() {
    for (conformance, expected) in [("strict", [Green, Red, Green]), ("loose", [Green, Green, Red])]
    {
        let link =
            Link::limited(&format!("--rate 1000B/s --capacity 1500 --conformance {conformance}"));
        assert_eq!(colours(&link, 0.0, &[1000, 1000, 100]), expected);
    }
}

#[test]
#[ignore = "needs root"]
fn a_window_counts_only_accepted_packets_younger_than_its_length() {
    let link = Link::limited("--meter sliding-window --rate 3/10s");
    let verdicts = [0.0, 1.0, 2.0, 3.0, 9.9, 10.0, 10.5, 11.0]
        .map(|at| link.send_at(secs(at), &udp(v4(1)), 1)[0]);
    assert_eq!(verdicts, [Pass, Pass, Pass, Drop, Drop, Pass, Drop, Pass]);
}

#[test]
#[ignore = "needs root"]
fn the_excess_bucket_fills_only_from_what_overflows() {
    let link = Link::limited("--meter srtcm --rate 1000B/s --capacity 1000 --excess-capacity 2000");
    assert_eq!(
        colours(&link, 0.0, &[600, 600, 600, 600, 600, 400]),
        [Green, Yellow, Yellow, Yellow, Red, Green]
    );
    assert_eq!(colours(&link, 1.5, &[1000, 700, 100]), [Green, Yellow, Red]);
}

#[test]
#[ignore = "needs root"]
fn the_peak_bucket_is_tested_first_and_green_debits_both() {
    let link = Link::limited(
        "--meter trtcm --rate 1000B/s --capacity 1000 --peak-rate 2000B/s --peak-capacity 2000",
    );
    assert_eq!(
        colours(&link, 0.0, &[600, 600, 600, 400, 200]),
        [Green, Yellow, Yellow, Red, Green]
    );
    assert_eq!(colours(&link, 0.5, &[700, 300, 100]), [Green, Yellow, Red]);
}

#[test]
#[ignore = "needs root"]
fn a_fresh_meter_colours_a_packet_by_its_size() {
    for meter in ["srtcm --excess-capacity 4096", "trtcm --peak-rate 2kB/s --peak-capacity 4096"] {
        let link = Link::limited(&format!("--rate 1kB/s --capacity 2048 --meter {meter}"));
        let sizes = [2047, 2049, 4095, 4097];
        assert_eq!(
            sizes.map(|size| link.reason_for(&udp_of_size(v4(size), size as usize))),
            [Green, Yellow, Yellow, Red]
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_window_keeps_its_log_when_it_is_resized() {
    let mut link = Link::limited("--meter sliding-window --rate 3/10s");
    let frame = udp(v4(1));
    assert_eq!(link.passes_at(secs(0.0), &frame, 5), 3);
    link.set_at(secs(9.0), "--rate 4/10s");
    assert_eq!(link.passes_at(secs(9.0), &frame, 5), 1);
    link.set_at(secs(9.5), "--window-sources 64");
    assert_eq!(link.passes_at(secs(9.9), &frame, 5), 0);
    assert_eq!(link.passes_at(secs(15.0), &frame, 5), 3);
}

#[test]
#[ignore = "needs root"]
fn a_packet_that_one_window_refuses_is_not_logged_in_another() {
    let link = Link::with_policy(
        r#"window_sources = 1
           [[rule]]
           name = "both"
           limit = [{ meter = "sliding-window", rate = "5/min" }, { meter = "sliding-window", rate = "2/s" }]"#,
    );
    assert_eq!(
        [0.0, 1.0, 2.0, 3.0].map(|at| link.passes_at(secs(at), &udp(v4(1)), 10)),
        [2, 2, 1, 0]
    );
}

#[test]
#[ignore = "needs root"]
fn a_window_over_all_sources_covers_both_families() {
    let link = Link::with_policy(
        r#"rule = [{ name = "a", limit = [{ per = "all", meter = "sliding-window", rate = "3/10s" }] }]"#,
    );
    assert_eq!(link.passes_at(secs(0.0), &udp(v4(1)), 3), 3);
    assert_eq!(link.passes_at(secs(9.0), &udp(ip("2001:db8::1")), 3), 0);
}

#[test]
#[ignore = "needs root"]
fn an_offender_keeps_its_log_in_a_crowd_larger_than_the_pool() {
    let link = Link::limited("--meter sliding-window --rate 3/10s --window-sources 16");
    assert_eq!(link.passes_at(secs(0.0), &udp(v4(0)), 4), 3);
    assert!((1..300).all(|n| link.passes_at(secs(1.0), &udp(v4(n)), 3) == 3));
    assert_eq!(link.passes_at(secs(9.0), &udp(v4(0)), 4), 0);
}

#[test]
#[ignore = "needs root"]
fn two_cpus_share_one_window() {
    let rule =
        r#"rule = [{ name = "a", limit = [{ meter = "sliding-window", rate = "1000/min" }] }]"#;
    let link = Link::with_policy(rule).with_real_ticks();
    for (round, seconds) in [(1, 0.0), (1, 59.0), (2, 60.0)] {
        link.set_time(secs(seconds));
        on_two_cpus(|_| link.driver(100).send(150_000));
        assert_eq!(Totals::read(&link.program.state.cpus).counts().passed.packets, round * 100_000);
    }
}
