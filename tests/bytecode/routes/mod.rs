//! The same traffic goes through the bytecode with the hot route and the drop cache on and off, and
//! through replay. Every verdict and every counter must be the same.

mod case;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use case::{CUSTOMERS, Case};
use limiter_common::layout::counters::Reason;
use limiter_tests::{
    pin_to_cpu,
    scripted::{BOOT, Link, Pass},
};
use limiter_user::{
    attachment::{Change, Shortcuts},
    offline::Engine,
    plan::View,
    policy::Direction,
    stats::{Counts, Sources, Totals, Traffic, Usage},
};

use crate::stress::extent;

#[derive(Debug, PartialEq)]
struct Counters {
    by_reason: BTreeMap<Reason, Traffic>,
    by_rule: Vec<Counts>,
    by_source: BTreeMap<String, Counts>,
    by_customer: Vec<Counts>,
}

impl Counters {
    fn of(view: View, by_customer: Vec<Counts>) -> Self {
        let totals = Totals::read(view.cpus);
        let mut sources = Sources::default();
        sources.refresh(view);
        let sources = sources.merged().worst(usize::MAX);
        Self {
            by_reason: totals.reasons().filter(|(_, traffic)| traffic.packets != 0).collect(),
            by_rule: view.registry.rules.iter().map(|rule| totals.row(rule.row)).collect(),
            by_source: sources
                .iter()
                .map(|entry| (entry.source.to_string(), entry.counts))
                .collect(),
            by_customer,
        }
    }
}

/// Whether each frame passed.
type Run = (Vec<bool>, Counters);

fn in_kernel(case: &Case, link: &mut Link) -> Run {
    let delays = link.program.tc(Direction::Ingress).is_some();
    let verdicts = case.packets.iter().map(|packet| {
        link.set_time(packet.time);
        let (verdict, frame) = link.output_for(&packet.frame);
        verdict == Pass && (!delays || link.passes_tc(Direction::Ingress, &frame))
    });
    let verdicts = verdicts.collect();
    let state = &link.program.state;
    let usage = Usage::of_each(state).unwrap().into_iter().map(|(_, usage)| usage.up).collect();
    (verdicts, Counters::of(state.view(), usage))
}

fn in_replay(case: &Case, engine: Engine) -> Run {
    let passes = |packet: &case::Packet| {
        engine.send((BOOT + packet.time).as_nanos() as u64, &&packet.frame[..]) == Pass
    };
    let verdicts = case.packets.iter().map(passes).collect();
    (verdicts, Counters::of(engine.view(), engine.uploads().map(|(_, counts)| counts).collect()))
}

fn assert_same(case: &Case, what: &str, run: &Run, expected: &Run) {
    if let Some(index) = run.0.iter().zip(&expected.0).position(|(one, other)| one != other) {
        let packet = &case.packets[index];
        let start = &packet.frame[..packet.frame.len().min(64)];
        let time = packet.time;
        let passes = run.0[index];
        panic!("{what}: frame {index} at {time:?} passes: {passes}, {start:02x?}\n{}", case.text);
    }
    assert_eq!(run.1.by_reason, expected.1.by_reason, "{what}\n{}", case.text);
    assert_eq!(run.1, expected.1, "{what}\n{}", case.text);
}

/// Of two limits that would both refuse a packet, the drop cache names the one that did so last.
fn with_limits_as_one((verdicts, mut counters): Run) -> Run {
    use Reason::*;
    for reason in [CustomerLimit, FlowLimit, SubnetLimit, DestinationLimit, TotalLimit] {
        let traffic = counters.by_reason.remove(&reason).unwrap_or_default();
        *counters.by_reason.entry(SourceLimit).or_default() += traffic;
    }
    (verdicts, counters)
}

/// No route may lose sight of whose a frame is, even if all of them agree.
fn assert_each_customer_is_counted(case: &Case, counters: &Counters) {
    for (position, counts) in counters.by_customer.iter().enumerate() {
        let sent = case.packets.iter().filter(|packet| packet.customer == Some(position)).count();
        assert_eq!(counts.packets(), sent as u64, "{}\n{}", CUSTOMERS[position], case.text);
    }
}

fn change(case: &Case, hot_route: bool, drop_cache: bool) -> Change {
    Change { shortcuts: Shortcuts { hot_route, drop_cache }, ..case.policy.clone().into() }
}

#[test]
#[ignore = "needs root"]
fn every_route_and_replay_give_the_same_verdicts_and_counters() {
    // Each CPU has a drop cache of its own.
    pin_to_cpu(0);
    let mut reasons = BTreeSet::<Reason>::new();
    for seed in 0..extent(12, 300) {
        let case = Case::new(seed);
        let mut general = Link::new(change(&case, false, false), 4096, true).with_real_ticks();
        let engine = Engine::like(general.program.state.view());
        let [hot, cached, both] = [(true, false), (false, true), (true, true)]
            .map(|(hot, cache)| in_kernel(&case, &mut general.twin(change(&case, hot, cache))));
        let expected = in_kernel(&case, &mut general);
        assert_each_customer_is_counted(&case, &expected.1);
        assert_same(&case, "the hot route", &hot, &expected);
        assert_same(&case, "replay", &in_replay(&case, engine), &expected);
        assert_same(&case, "the hot route behind the drop cache", &both, &cached);
        reasons.extend(expected.1.by_reason.keys());
        assert_same(
            &case,
            "the drop cache",
            &with_limits_as_one(cached),
            &with_limits_as_one(expected),
        );
    }
    use Reason::*;
    let wanted = [SourceLimit, SubnetLimit, TotalLimit, FlowLimit, CustomerLimit, Delayed, Banned];
    assert!(reasons.is_superset(&wanted.into()), "{reasons:?}");
}

#[test]
#[ignore = "needs root"]
fn both_routes_evict_the_same_sources_from_a_tiny_table() {
    pin_to_cpu(0);
    for seed in 1000..1000 + extent(4, 100) {
        let case = Case::new(seed);
        let mut general = Link::new(change(&case, false, true), 16, true).with_real_ticks();
        let mut hot = general.twin(change(&case, true, true));
        assert_same(
            &case,
            "the hot route",
            &in_kernel(&case, &mut hot),
            &in_kernel(&case, &mut general),
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_dry_rule_anywhere_in_any_policy_changes_no_verdict_and_no_total() {
    pin_to_cpu(0);
    let mut would_drop = 0;
    for seed in 2000..2000 + extent(8, 300) {
        let case = Case::new(seed);
        let random = &mut fastrand::Rng::with_seed(seed);
        let (rule, policy) = std::iter::repeat_with(|| {
            let rule = case::dry_rule(seed, random);
            let policy = case.with_rule(&rule, random.usize(..=case.policy.rules.len()))?;
            Some((rule, policy))
        })
        .find_map(|valid| valid)
        .unwrap();
        let mut without = Link::new(&case.policy, 4096, true).with_real_ticks();
        // As a change, so that the other rules keep their ids and hash alike.
        let mut with = without.twin(case.policy.clone().into());
        with.apply_at(Duration::ZERO, policy);
        let (verdicts, counters) = in_kernel(&case, &mut with);
        let expected = in_kernel(&case, &mut without);
        let by_rule = expected.1.by_rule.clone();
        assert_same(&case, &rule, &(verdicts, Counters { by_rule, ..counters }), &expected);
        would_drop += with.report().would_drop.packets;
    }
    assert!(would_drop > 1000, "{would_drop}");
}
