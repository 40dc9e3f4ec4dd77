use limiter_common::layout::counters::Reason;
use limiter_tests::{
    frames::{ip, udp, udp_of_size, v4},
    on_two_cpus,
    scripted::{Link, policy, secs},
};

#[test]
#[ignore = "needs root"]
fn an_offender_does_not_use_up_its_neighbours_share() {
    let link = Link::limited("--rate 10/s --subnet-rate 25/s --total-rate 32/s");
    let sources = ["192.0.2.1", "192.0.2.2", "192.0.2.3", "198.51.100.1", "2001:db8::1"];
    assert_eq!(
        sources.map(|source| link.passes_at(secs(0.0), &udp(ip(source)), 100)),
        [10, 10, 5, 7, 0]
    );
    let dropped = [Reason::SourceLimit, Reason::SubnetLimit, Reason::TotalLimit]
        .map(|reason| link.counted(reason));
    assert_eq!(dropped, [180, 95, 193]);
}

#[test]
#[ignore = "needs root"]
fn a_packet_that_one_limit_refuses_is_charged_to_none() {
    let link = Link::with_policy(
        r#"rule = [{ name = "all", limit = [
            { rate = "1/day", capacity = 5 }, { rate = "1000B/s", capacity = 2000 },
            { rate = "1/day", capacity = 6, per = "subnet" }, { rate = "1B/day", capacity = 9000, per = "all" },
        ] }]"#,
    );
    let passed =
        [0.0, 2.0, 4.0, 6.0].map(|time| link.passes_at(secs(time), &udp_of_size(v4(1), 1000), 50));
    assert_eq!(passed, [2, 2, 1, 0]);
    assert_eq!(link.passes_at(secs(6.0), &udp_of_size(v4(2), 1000), 50), 1);
}

#[test]
#[ignore = "needs root"]
fn a_total_holds_against_more_sources_than_the_table_does_and_still_counts_by_source() {
    let link = Link::with_table("--total-rate 100/s --share first-come", 64).with_real_ticks();
    let passed: usize = (0..5000)
        .map(|source| link.passes_at(secs(f64::from(source) / 1000.0), &udp(v4(source)), 2))
        .sum();
    assert_eq!(passed, 100 + 499);
    assert_eq!(link.counts_of(v4(4999)).unwrap().packets(), 2);
}

#[test]
#[ignore = "needs root"]
fn a_total_added_later_starts_full() {
    let mut link = Link::limited("--rate 100/s");
    link.set_at(secs(5.0), "--total-rate 7/s");
    assert_eq!(link.passes_at(secs(5.0), &udp(v4(1)), 20), 7);
}

#[test]
#[ignore = "needs root"]
fn two_cpus_that_race_across_several_buckets_lose_no_token_and_gain_none() {
    let rule = |total| {
        policy(&format!(
            "rule = [{{ name = 'all', limit = [{{ rate = 1, capacity = 100000 }}, {{ per = 'subnet', rate = 1, capacity = 300000 }}{total}] }}]"
        ))
    };
    let mut link = Link::new(rule(", { per = 'all', rate = 1, capacity = 200000 }"), 4096, true);
    let drivers = [link.driver(4), link.driver(4)];
    on_two_cpus(|cpu| drivers[cpu].send(300_000));
    assert_eq!(link.counted(Reason::WithinLimit), 200_000);
    // Every refund was made, or the subnet would have less than its last 100,000.
    link.apply_at(secs(0.0), rule(""));
    // A frame sent by hand advances the tick, which ends the holds.
    link.send(&udp(v4(0)));
    link.driver(4).send(600_000);
    assert_eq!(link.counted(Reason::WithinLimit), 300_000);
}
