//! A rule's own dry run. `routes` has the property that it changes no verdict.

use limiter_tests::{
    everywhere::Everywhere,
    frames::{fragments, mirror, udp, udp_between, v4},
    scripted::{Link, policy, secs},
};
use limiter_user::policy::Direction;

const TEN: &str = "{ name = 'ten', limit = [{ rate = '10/min' }] }";

fn dry(name: &str, keys: &str) -> String {
    format!("{{ name = '{name}', dry_run = true, {keys} }}")
}

fn dropped_by_rule(link: &Link) -> Vec<u64> {
    link.report().rules.iter().map(|rule| rule.counts.dropped.packets).collect()
}

#[test]
#[ignore = "needs root"]
fn each_dry_rule_above_a_limit_counts_by_itself_and_the_limit_holds() {
    let rules = [
        dry("five", "limit = [{ rate = '5/min' }]"),
        dry("window", "limit = [{ rate = '20/min', meter = 'sliding-window' }]"),
        dry("all", "port = 9, action = 'drop'"),
        dry("other", "port = 53, action = 'drop'"),
        TEN.into(),
        dry("below", "action = 'drop'"),
    ];
    let mut limiter = Everywhere::new(&format!("rule = [{}]", rules.join(", ")));
    assert_eq!(limiter.passes(vec![udp(v4(1)); 100]), 10);
    assert_eq!(dropped_by_rule(&limiter.xdp), [95, 80, 100, 0, 90, 0]);
    let counts = limiter.xdp.report().counts;
    assert_eq!((counts.passed.packets, counts.dropped.packets), (10, 90));
    assert_eq!(limiter.xdp.counts_of(v4(1)), Some(counts));
}

#[test]
#[ignore = "needs root"]
fn it_sees_every_fragment_of_what_it_matches() {
    let link =
        Link::with_policy(&format!("rule = [{}, {TEN}]", dry("a", "port = 9, action = 'drop'")));
    for (id, port) in [(1, 9), (2, 53)] {
        fragments(&udp_between(v4(1), 1, port, 3000), id, 1200)
            .iter()
            .for_each(|piece| _ = link.send(piece));
    }
    assert_eq!(dropped_by_rule(&link), [3, 0]);
}

#[test]
#[ignore = "needs root"]
fn a_crowd_in_a_dry_rule_frees_no_source_from_a_full_table_or_pool() {
    for meter in ["token-bucket", "sliding-window"] {
        let limit = |rate| format!("limit = [{{ rate = '{rate}', meter = '{meter}' }}]");
        let tried = dry("tried", &format!("port = 53, {}", limit("1/min")));
        let rules = format!("rule = [{tried}, {{ name = 'a', port = 9, {} }}]", limit("10/min"));
        let link = Link::new(policy(&rules), 8, true);
        let passes =
            |times| (0..8).map(|n| link.passes_at(secs(0.0), &udp(v4(n)), times)).sum::<usize>();
        assert_eq!(passes(1), 8);
        for source in 100..200 {
            assert_eq!(link.passes_at(secs(0.0), &udp_between(v4(source), 1, 53, 0), 20), 20);
        }
        assert_eq!((passes(20), link.report().totals.forgotten_early), (72, 0), "{meter}");
    }
}

#[test]
#[ignore = "needs root"]
fn it_takes_the_slots_of_sources_that_owe_nothing() {
    let tried = dry("tried", "port = 53, limit = [{ rate = '1/min' }]");
    let link = Link::new(policy(&format!("rule = [{tried}, {TEN}]")), 8, true);
    (0..8).for_each(|source| _ = link.send(&udp(v4(source))));
    link.send_at(secs(60.0), &udp_between(v4(9), 1, 53, 0), 5);
    assert_eq!(dropped_by_rule(&link), [4, 0]);
}

#[test]
#[ignore = "needs root"]
fn one_for_outgoing_traffic_does_not_bring_that_under_the_limits_at_the_top() {
    let tried = dry("tried", "direction = 'egress', limit = [{ rate = '5/min' }]");
    let mut link = Link::with_policy(&format!("limit = [{{ rate = '10/min' }}]\nrule = [{tried}]"));
    assert!((0..30).all(|_| link.passes_tc(Direction::Egress, &mirror(&udp(v4(1))))));
    assert_eq!(dropped_by_rule(&link), [25]);
}

#[test]
#[ignore = "needs root"]
fn what_it_would_have_dropped_is_not_counted_as_dropped_once_it_is_enforced() {
    let mut link =
        Link::with_policy(&format!("rule = [{}]", dry("ten", "limit = [{ rate = '10/min' }]")));
    assert_eq!(link.passes_at(secs(0.0), &udp(v4(1)), 30), 30);
    link.apply_at(secs(0.0), policy(&format!("rule = [{TEN}]")));
    assert_eq!(link.passes_at(secs(0.0), &udp(v4(1)), 5), 0);
    assert_eq!((dropped_by_rule(&link), link.report().would_drop.packets), (vec![5], 20));
}
