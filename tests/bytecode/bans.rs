use limiter_common::layout::counters::Reason;
use limiter_tests::{
    frames::{ip, udp, udp_between, v4},
    scripted::{Drop, Link, Pass, policy, secs},
};

fn banning(extra: &str, limit: &str) -> Link {
    let ban = "ban = { after = 10, within = '10s', for = '1m', covers = 'all' }";
    Link::with_policy(&format!("rule = [{{ name = 'a', port = 9, {ban}, {extra} limit = [{{ rate = 1000, capacity = 100 }}, {limit}] }}]")).with_real_ticks()
}

#[test]
#[ignore = "needs root"]
fn a_source_that_keeps_exceeding_is_banned_from_everything_and_then_released() {
    for (source, neighbour) in [(v4(1), v4(1)), (ip("2001:db8::1"), ip("2001:db8::2"))] {
        let link = banning("", "");
        let elsewhere = udp_between(neighbour, 9, 22, 0);
        assert_eq!(link.passes_at(secs(0.0), &udp(source), 109), 100);
        assert_eq!(
            [link.send(&elsewhere), link.send(&udp(source)), link.send(&elsewhere)],
            [Pass, Drop, Drop]
        );
        assert_eq!(link.send_at(secs(59.9), &udp(source), 2), [Drop, Drop]);
        assert_eq!(link.send(&udp(v4(2))), Pass);
        assert_eq!(link.passes_at(secs(60.0), &udp(source), 109), 100);
        assert_eq!(
            (link.counted(Reason::Banned), link.counts_of(source).unwrap().dropped.packets),
            (3, 22)
        );
    }
}

#[test]
#[ignore = "needs root"]
fn refusals_too_far_apart_bring_no_ban() {
    let link = banning("", "");
    for window in 0..5 {
        assert_eq!(link.passes_at(secs(f64::from(window) * 10.0), &udp(v4(1)), 109), 100);
    }
    assert_eq!(link.counted(Reason::Banned), 0);
}

#[test]
#[ignore = "needs root"]
fn neither_a_dry_run_nor_a_shared_limit_bans_anyone() {
    for link in [banning("dry_run = true,", ""), banning("", "{ per = 'all', rate = 5 }")] {
        link.send_at(secs(0.0), &udp(v4(1)), 200);
        assert_eq!(link.send_at(secs(1.0), &udp(v4(1)), 1), [Pass]);
        assert_eq!(link.counted(Reason::Banned), 0);
    }
}

#[test]
#[ignore = "needs root"]
fn nested_bans_end_each_in_its_own_time() {
    let mut link = Link::limited("--rate 1000pps");
    link.apply_at(secs(0.0), policy("allow = '10.0.0.9'\nrule = [{ name = 'a' }]"));
    link.ban("10.0.0.0/24", Some(secs(20.0)));
    link.ban("10.0.0.0/28", Some(secs(10.0)));
    link.ban("10.0.0.1", Some(secs(5.0)));
    link.ban("10.0.0.2", None);
    link.ban("2001:db8::/127", Some(secs(10.0)));
    let sources = [v4(1), v4(2), v4(9), v4(256), ip("2001:db8::1"), ip("2001:db8::2"), ip("a00::")];
    let passing = |time| sources.map(|source| link.passes_at(secs(time), &udp(source), 1));
    assert_eq!(passing(0.0), [0, 0, 1, 1, 0, 1, 1]);
    assert_eq!(passing(15.0), [0, 0, 1, 1, 1, 1, 1]);
    assert_eq!(passing(20.0), [1, 0, 1, 1, 1, 1, 1]);
}

#[test]
#[ignore = "needs root"]
fn a_ban_outlasts_every_change_to_what_counts_as_one_source() {
    let mut link = banning("", "");
    let offenders = [ip("2001:db8:0:1::1"), v4(1)];
    offenders.iter().for_each(|source| _ = link.send_at(secs(0.0), &udp(*source), 110));
    let others = [ip("2001:db8:0:1::2"), ip("2001:db8:0:2::1"), v4(2)];
    for flags in ["--ipv6-prefix 56", "--ipv4-prefix 24", "--ipv6-prefix 128", "--ipv4-prefix 30"] {
        link.set_at(secs(1.0), flags);
        assert_eq!(offenders.map(|source| link.send(&udp(source))), [Drop, Drop], "{flags}");
        assert_eq!(others.map(|source| link.send(&udp(source))), [Drop, Pass, Pass], "{flags}");
    }
    assert_eq!(offenders.map(|source| link.passes_at(secs(60.0), &udp(source), 1)), [1, 1]);
}
