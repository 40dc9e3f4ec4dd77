//! With `--nocapture` these print the figures of docs/fair-sharing.md.

use limiter_tests::floods::{
    Course::{Pulses, Ramp},
    Flood::{Botnet, Forged, Impersonation, Reflection, Repeated, Varied},
    LIMITS, Outcome, Workload,
};

use super::{engine, run};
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
    assert_serves(LIMITS, Workload::of(Repeated(2)), 0.99, 0.8);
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
fn bots_that_became_known_leave_every_source_an_equal_share() {
    let workload = Workload {
        course: Ramp(100_000),
        length: 20_000,
        counted_from: 12_000,
        ..Workload::of(Botnet)
    };
    assert_serves(LIMITS, workload, 0.35, 0.9);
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
fn known_clients_are_served_at_ten_million_packets_a_second() {
    let length = extent(2700, 5000) as u64;
    for (flood, flood_per_second, new) in
        [(Forged, 2_000_000, 0.3), (Forged, 10_000_000, 0.0), (Reflection, 2_000_000, 0.95)]
    {
        assert_serves(
            LIMITS,
            Workload { flood_per_second, length, ..Workload::of(flood) },
            0.99,
            new,
        );
    }
}
