use limiter_common::layout::counters::Reason;
use limiter_tests::{
    everywhere::Everywhere,
    frames::{ip, udp_between, v4},
    scripted::{Link, secs},
};

const POLICY: &str = r#"
    allow = "10.0.0.9"
    rule = [
        { name = "ntp", protocol = "udp", source_port = 123, action = "drop" },
        { name = "tried", protocol = "udp", source_port = 1900, action = "drop", dry_run = true },
        { name = "rest", limit = [{ rate = "10/min", capacity = 10 }] },
    ]"#;

#[test]
#[ignore = "needs root"]
fn a_rule_with_no_limit_drops_all_that_it_matches() {
    let mut limiter = Everywhere::new(POLICY);
    for source in [v4(1), ip("2001:db8::1")] {
        assert_eq!(limiter.send(&udp_between(source, 123, 9, 40)), (false, Some("ntp".into())));
        assert_eq!(limiter.send(&udp_between(source, 124, 9, 40)), (true, Some("rest".into())));
    }
    assert_eq!(limiter.send(&udp_between(v4(9), 123, 9, 40)), (true, None));
    assert_eq!(limiter.xdp.counted(Reason::DropRule), 2);
}

#[test]
#[ignore = "needs root"]
fn in_a_dry_run_it_counts_and_drops_nothing() {
    let mut limiter = Everywhere::new(POLICY);
    assert_eq!(limiter.passes(vec![udp_between(v4(1), 1900, 9, 40); 30]), 10);
    let report = limiter.xdp.report();
    assert_eq!((report.rules[1].counts.dropped.packets, report.counts.dropped.packets), (30, 20));

    let dry = Link::with_policy(&format!("dry_run = true\n{POLICY}"));
    assert_eq!(dry.passes_at(secs(0.0), &udp_between(v4(1), 123, 9, 40), 5), 5);
    assert_eq!(dry.counted(Reason::DryRun), 5);
}

#[test]
#[ignore = "needs root"]
fn what_it_drops_takes_no_slot_from_anyone() {
    let link = Link::with_policy(POLICY);
    (1000..3000).for_each(|n| _ = link.send(&udp_between(v4(n), 123, 9, 40)));
    assert_eq!((link.counted(Reason::DropRule), link.report().totals.newcomers), (2000, 0));
}
