use limiter_tests::{
    frames::{udp, udp_between, udp_of_size, v4},
    scripted::{Link, policy, secs},
};
use limiter_user::attachment::Change;

#[test]
#[ignore = "needs root"]
fn a_new_rate_keeps_the_balance_and_the_counters() {
    let mut link = Link::limited("--rate 1000pps --capacity 10");
    let frame = udp(v4(1));
    assert_eq!(link.passes_at(secs(0.0), &frame, 6), 6);
    link.set_at(secs(0.0), "--rate 1/s");
    assert_eq!(link.passes_at(secs(2.0), &frame, 10), 4 + 2);
    let counts = link.counts_of(v4(1)).unwrap();
    assert_eq!((counts.passed.packets, counts.dropped.packets), (12, 4));
}

#[test]
#[ignore = "needs root"]
fn a_larger_capacity_refills_nothing() {
    let mut link = Link::limited("--rate 1/s --capacity 5");
    let frame = udp(v4(1));
    assert_eq!(link.passes_at(secs(0.0), &frame, 4), 4);
    link.set_at(secs(0.0), "--capacity 50");
    assert_eq!(link.passes_at(secs(0.0), &frame, 60), 1);
    assert_eq!(link.passes_at(secs(100.0), &frame, 60), 50);
}

#[test]
#[ignore = "needs root"]
fn a_smaller_capacity_leaves_no_debt() {
    let mut link = Link::limited("--rate 1/s --capacity 100");
    let frame = udp(v4(1));
    assert_eq!(link.passes_at(secs(0.0), &frame, 100), 100);
    link.set_at(secs(0.0), "--capacity 5");
    assert_eq!(link.passes_at(secs(1.0), &frame, 5), 1);
}

#[test]
#[ignore = "needs root"]
fn a_change_from_packets_to_bytes_keeps_each_bucket_as_full_as_it_was() {
    let mut link = Link::limited("--rate 1/s --capacity 10");
    let frame = udp_of_size(v4(1), 1000);
    assert_eq!(link.passes_at(secs(0.0), &frame, 5), 5);
    link.set_at(secs(0.0), "--rate 1000B/s --capacity 100000");
    assert_eq!(link.passes_at(secs(0.0), &frame, 100), 50);
    assert_eq!(link.passes_at(secs(3.0), &frame, 100), 3);
    assert_eq!(link.counts_of(v4(1)).unwrap().passed.packets, 58);
}

const TWO_RULES: &str = r#"
    rule = [
        { name = "dns", port = 53, limit = [{ rate = "1/s", capacity = 5 }, { rate = "1/min", capacity = 50 }] },
        { name = "rest", limit = [{ rate = "1/s", capacity = 5 }] },
    ]"#;

#[test]
#[ignore = "needs root"]
fn a_rule_that_keeps_its_name_keeps_its_buckets_and_counters() {
    let mut link = Link::with_policy(TWO_RULES);
    let dns = udp_between(v4(1), 1, 53, 0);
    let other = udp(v4(1));
    assert_eq!([&dns, &other].map(|frame| link.passes_at(secs(0.0), frame, 4)), [4, 4]);
    let moved_and_renamed = r#"
        rule = [
            { name = "new", port = 1 },
            { name = "dns", port = [53, 853], limit = [{ rate = "1/min", capacity = 50 }, { rate = "1/s", capacity = 5 }] },
            { name = "renamed", limit = [{ rate = "1/s", capacity = 5 }] },
        ]"#;
    link.apply_at(secs(0.0), policy(moved_and_renamed));
    assert_eq!([&dns, &other].map(|frame| link.passes_at(secs(0.0), frame, 9)), [1, 5]);

    // The old "rest" is gone, so a rule of that name starts afresh, in the row that it had.
    link.apply_at(secs(0.0), policy(TWO_RULES));
    let report = link.report();
    let rules: Vec<_> =
        report.rules.iter().map(|rule| (&*rule.name, rule.counts.packets())).collect();
    assert_eq!((rules, report.counts.packets()), (vec![("dns", 13), ("rest", 0)], 26));
}

#[test]
#[ignore = "needs root"]
fn a_trial_ends_by_itself_and_keeps_the_balances() {
    let mut link = Link::limited("--rate 1/s --capacity 1000");
    let frame = udp(v4(1));
    assert_eq!(link.passes_at(secs(0.0), &frame, 1000), 1000);
    let faster = policy(
        r#"deny = "10.0.0.2"
        rule = [{ name = "default", limit = [{ rate = "10/s", capacity = 1000 }] }]"#,
    );
    link.apply_at(secs(0.0), Change { trial: Some(secs(10.0)), ..faster.into() });
    assert_eq!(
        [link.passes_at(secs(9.0), &frame, 200), link.passes_at(secs(9.0), &udp(v4(2)), 1)],
        [90, 0]
    );
    // The trial's rate lasts a tenth of a second longer than its rules do.
    assert_eq!(
        [link.passes_at(secs(20.1), &frame, 200), link.passes_at(secs(20.1), &udp(v4(2)), 1)],
        [11 + 10, 1]
    );
}

#[test]
#[ignore = "needs root"]
fn a_cut_in_rate_that_comes_late_is_made_again_and_steps_no_clock_back() {
    let link = Link::limited("--rate 100kpps --capacity 10");
    let frame = udp(v4(1));
    let mut cut =
        link.load(policy("rule = [{ name = 'default', limit = [{ rate = 100, capacity = 10 }] }]"));
    let offer = cut.offer(secs(0.02)).unwrap().unwrap();
    // The command stalls, and the old policy goes on issuing tokens past the planned moment.
    assert_eq!(link.passes_at(secs(0.1), &frame, 20), 10);
    assert!(!cut.accept(offer));
    assert_eq!(link.passes_at(secs(0.2), &frame, 20), 10);

    assert!(cut.take_over().unwrap());
    assert_eq!(link.passes_at(secs(0.25), &frame, 20), 5);
}

#[test]
#[ignore = "needs root"]
fn a_confirmation_cannot_bring_back_a_trial_that_has_ended() {
    let mut link = Link::limited("--rate 1000pps");
    let denying = policy("deny = '10.0.0.1'");
    link.apply_at(secs(0.0), Change { trial: Some(secs(10.0)), ..denying.clone().into() });
    let mut confirmed = link.load(denying);
    link.set_time(secs(9.99));
    let offer = confirmed.offer(secs(0.02)).unwrap().unwrap();
    assert_eq!([9.995, 10.0].map(|time| link.passes_at(secs(time), &udp(v4(1)), 1)), [0, 1]);
    assert!(!confirmed.accept(offer) && !confirmed.take_over().unwrap());
    assert_eq!(link.passes_at(secs(11.0), &udp(v4(1)), 1), 1);
}

#[test]
#[ignore = "needs root"]
fn cached_drops_follow_their_source_to_a_new_table_whatever_its_ttl() {
    // Each CPU has a drop cache of its own.
    limiter_tests::pin_to_cpu(0);
    let mut link =
        Link::limited("--rate 1/hour --capacity 10 --total-rate 1000pps").with_real_ticks();
    assert_eq!(link.passes_at(secs(0.0), &udp(v4(1)), 1010), 10);
    let caches = link.program.state.view().cpus.drop_caches().flatten();
    let cached: u64 = caches.map(|entry| entry.pending().packets).sum();
    let policy = link.program.state.policy().clone();
    link.apply_at(secs(1.0), Change { max_sources: Some(64), ..policy.into() });
    link.send_at(secs(1.0), &limiter_tests::frames::with_ttl(&udp(v4(1)), 63), 30);
    let dropped = link.counts_of(v4(1)).unwrap().dropped.packets;
    assert!(cached > 100 && dropped == cached + 20, "{dropped} for {cached}");
}

#[test]
#[ignore = "needs root"]
fn a_new_rate_loads_nothing_once_a_policy_has_stopped_banning() {
    let ban = "ban = { after = 10, within = '10s', for = '1m' }";
    let mut link =
        Link::with_policy(&format!("rule = [{{ name = 'a', {ban}, limit = [{{ rate = 1 }}] }}]"));
    link.apply_at(secs(1.0), policy("rule = [{ name = 'a', limit = [{ rate = 1 }] }]"));
    let loaded = link.program.state.deciding_program();
    link.set_at(secs(2.0), "--rate 2/s");
    assert_eq!(link.program.state.deciding_program(), loaded);
}

#[test]
#[ignore = "needs root"]
fn new_numbers_take_over_in_the_programs_that_are_loaded() {
    let mut link = Link::limited("--rate 1/s --capacity 1");
    let frame = udp(v4(1));
    let first = link.program.state.deciding_program();
    // More changes than there are places for programs.
    for change in 1..10 {
        link.set_at(secs(100.0) * change, &format!("--rate {change}/s --capacity {}", 10 + change));
        let later = secs(100.0) * change + secs(50.0);
        assert_eq!(link.passes_at(later, &frame, 50), 10 + change as usize);
        assert_eq!(link.passes_at(later + secs(1.0), &frame, 50), change as usize);
        assert_eq!(link.program.state.deciding_program(), first);
    }
    link.set_at(secs(1000.0), "--total-rate 3/s");
    assert_ne!(link.program.state.deciding_program(), first);
    assert_eq!(link.passes_at(secs(1100.0), &frame, 50), 3);
}

#[test]
#[ignore = "needs root"]
fn new_numbers_that_are_never_accepted_change_nothing() {
    let mut link = Link::limited("--rate 1/s --capacity 5");
    let frame = udp(v4(1));
    let mut abandoned =
        link.load(policy("rule = [{ name = 'default', limit = [{ rate = 100 }] }]"));
    abandoned.offer(secs(0.02)).unwrap().unwrap();
    assert_eq!(link.passes_at(secs(1.0), &frame, 50), 5);
    link.program.state.sweep().unwrap();
    link.set_at(secs(1.0), "--allow 10.0.0.2");
    assert_eq!(link.passes_at(secs(3.0), &frame, 50), 2);
}

#[test]
#[ignore = "needs root"]
fn a_trial_returns_to_the_numbers_that_were_set_last() {
    let mut link = Link::limited("--rate 1/s --capacity 5");
    let frame = udp(v4(1));
    link.set_at(secs(0.0), "--capacity 7");
    let wider = policy("rule = [{ name = 'default', limit = [{ rate = 1, capacity = 20 }] }]");
    link.apply_at(secs(0.0), Change { trial: Some(secs(100.0)), ..wider.into() });
    assert_eq!([50.0, 200.0].map(|time| link.passes_at(secs(time), &frame, 50)), [20, 7]);
}
