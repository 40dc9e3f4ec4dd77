//! With `--nocapture` these print the figures of docs/fair-sharing.md.

use limiter_tests::floods::{
    Course::{Pulses, Ramp},
    Flood::{BareSyns, Botnet, Forged, Impersonation, QuietBots, Reflection, Repeated, Varied},
    LIMITS, Outcome, Workload,
};

use super::{engine, engine_on_link, run};
use crate::stress::extent;

#[track_caller]
fn assert_serves(flags: &str, workload: Workload, known: f64, new: f64) -> Outcome {
    let outcome = run(&engine(flags), workload);
    assert!(
        outcome.known_packets >= known && outcome.new_clients >= new,
        "{workload:?}: {outcome:?}"
    );
    outcome
}

#[test]
fn clients_are_served_through_a_steady_flood_and_the_total_is_kept() {
    for flood in [Forged, Botnet, Reflection, Varied, Impersonation(Some(45)), Impersonation(None)]
    {
        let outcome = assert_serves(LIMITS, Workload::of(flood), 0.99, 0.95);
        assert!(outcome.per_second >= 9500.0 && outcome.arrived <= 10_000 + 50_000, "{flood:?}");
    }
}

#[test]
fn first_come_drops_clients_as_readily_as_the_flood() {
    let outcome = run(&engine(&format!("{LIMITS} --share first-come")), Workload::of(Forged));
    assert!(outcome.known_packets < 0.07 && outcome.new_clients < 0.2);
    assert!((9990.0..=10_010.0).contains(&outcome.per_second));
}

#[test]
fn clients_are_served_through_pulses() {
    for flood in [Forged, Botnet, Reflection] {
        for (course, length) in
            [(Pulses(100, 400), 5000), (Pulses(1000, 2000), 8000), (Pulses(700, 11_000), 26_000)]
        {
            assert_serves(LIMITS, Workload { course, length, ..Workload::of(flood) }, 0.99, 0.95);
        }
    }
}

#[test]
fn a_third_try_gets_past_addresses_that_are_each_forged_twice() {
    assert_serves(LIMITS, Workload::of(Repeated(2)), 0.99, 0.95);
}

#[test]
fn known_clients_are_served_through_a_flood_that_retries_like_new_ones() {
    for times in [3, 5] {
        assert_serves(LIMITS, Workload::of(Repeated(times)), 0.99, 0.05);
    }
}

#[test]
fn ipv6_syn_floods_and_limits_in_bytes_are_shared_alike() {
    for flood in [Forged, Botnet] {
        let workload = Workload { length: 3500, ..Workload::of(flood) };
        assert_serves(LIMITS, Workload { is_ipv6: true, ..workload }, 0.99, 0.95);
        assert_serves(LIMITS, Workload { is_tcp: true, ..workload }, 0.99, 0.95);
        assert_serves("--rate 90kB/s --total-rate 900kB/s", workload, 0.99, 0.95);
        assert_serves("--total-rate 10000pps", workload, 0.99, 0.95);
    }
}

#[test]
fn a_slow_ramp_of_forged_sources_gains_nothing() {
    let workload = Workload { course: Ramp(20_000), length: 10_000, ..Workload::of(Forged) };
    assert_serves(LIMITS, workload, 0.99, 0.95);
}

#[test]
fn bots_that_speed_up_slowly_take_little_from_clients() {
    let workload = Workload {
        course: Ramp(100_000),
        length: 20_000,
        counted_from: 12_000,
        ..Workload::of(Botnet)
    };
    assert_serves(LIMITS, workload, 0.85, 0.95);
}

#[test]
fn clients_are_served_if_the_flood_was_there_first() {
    for flood in [Forged, Botnet, Reflection] {
        let workload =
            Workload { calm: 0, length: 16_000, counted_from: 12_000, ..Workload::of(flood) };
        assert_serves(LIMITS, workload, 0.99, 0.95);
    }
}

#[test]
fn clients_are_served_at_the_line_rate_of_ten_gigabits() {
    let length = extent(2700, 5000) as u64;
    for (flood, flood_per_second) in
        [(Forged, 2_000_000), (Forged, 10_000_000), (Forged, 14_880_000), (Reflection, 2_000_000)]
    {
        let workload = Workload { flood_per_second, length, ..Workload::of(flood) };
        let outcome = run(&engine_on_link(LIMITS, 10_000), workload);
        assert!(outcome.known_packets >= 0.99 && outcome.new_clients >= 0.95, "{outcome:?}");
    }
}

#[test]
fn bots_that_were_quiet_until_they_were_known_have_earned_only_that_much() {
    for calm in [5000, 60_000] {
        assert_serves(LIMITS, Workload { calm, ..Workload::of(QuietBots) }, 0.99, 0.95);
    }
}

#[test]
fn a_first_syn_with_options_gets_past_a_flood_of_bare_ones() {
    let workload = Workload { flood_per_second: 50_000, is_tcp: true, ..Workload::of(BareSyns) };
    assert!(assert_serves(LIMITS, workload, 0.99, 0.95).first_tries >= 0.95);
}

#[test]
fn clients_that_move_by_two_hops_as_a_botnet_starts_are_served_within_ten_seconds() {
    let workload =
        Workload { added_hops: 2, length: 13_000, counted_from: 10_000, ..Workload::of(Botnet) };
    assert_serves(LIMITS, workload, 0.95, 0.95);
}
