//! The real sync logic and the real data path, on simulated nodes with a slow and lossy Redis.
//! `cargo test cluster -- --nocapture` prints the figures of docs/cluster.md.

use std::collections::BTreeMap;

use fastrand::Rng;
use limiter_common::pipeline::Verdict;
use limiter_user::{
    cli::policy_from_flags,
    cluster::{Batch, Node, PERIOD},
    offline::Engine,
    policy::{Policy, PolicyFile},
    replay::CapturedFrame,
};

const LIMIT: &str = "--rate 1000pps --capacity 100";
const MILLISECOND: u64 = 1_000_000;
const RUN: u64 = 20_000;

/// Traffic starts once the nodes have met.
const START: u64 = 1000;

#[derive(Clone, Copy)]
struct Network {
    nodes: usize,
    /// The longest that a batch takes to reach Redis, in milliseconds.
    delay: u64,
    /// The share of exchanges that fail.
    loss: f64,
}

const THREE: Network = Network { nodes: 3, delay: 2, loss: 0.0 };
const HUNDRED: Network = Network { nodes: 100, delay: 20, loss: 0.05 };

/// The packets for a millisecond and a node.
type Spread<'a> = &'a dyn Fn(u64, usize) -> u64;

struct Outcome {
    sent: u64,
    /// In each millisecond.
    passed: Vec<u64>,
}

impl Outcome {
    fn total(&self) -> u64 {
        self.passed.iter().sum()
    }

    /// The most that any interval passed beyond one token a millisecond.
    fn worst_burst(&self) -> u64 {
        let debts = self.passed.iter().scan(0, |debt: &mut u64, passed| {
            *debt = debt.saturating_sub(1) + passed;
            Some(*debt)
        });
        debts.max().unwrap()
    }
}

/// `traffic` gives the packets for a millisecond and a node, and the last byte of their source.
fn simulate(
    flags_or_toml: &str,
    network: Network,
    seed: u64,
    mut traffic: impl FnMut(u64, usize) -> (u64, u8),
) -> Outcome {
    let mut random = Rng::with_seed(seed);
    let period = PERIOD.as_millis() as u64;
    let policy = match flags_or_toml.starts_with("--") {
        true => policy_from_flags(Policy::default(), flags_or_toml).unwrap(),
        false => PolicyFile::parse("p.toml".as_ref(), flags_or_toml.into()).unwrap().policy,
    };
    let start = |_| {
        let engine = Engine::new(policy.clone(), 1024);
        engine.join_cluster();
        // No two clocks agree.
        (Node::new(engine.view()), engine, random.u64(..1 << 50), random.u64(..period))
    };
    let mut nodes: Vec<_> = (0..network.nodes).map(start).collect();
    let (mut redis, mut on_the_way) = (BTreeMap::<u64, Batch>::new(), Vec::new());
    let mut outcome = Outcome { sent: 0, passed: vec![0; RUN as usize] };
    for time in 0..START + RUN {
        redis.extend(on_the_way.extract_if(.., |(due, _)| *due <= time).map(|(_, entry)| entry));
        for (index, (node, engine, boot, next_round)) in nodes.iter_mut().enumerate() {
            let now = *boot + time * MILLISECOND;
            let id = index as u64;
            let (packets, source) =
                time.checked_sub(START).map_or((0, 0), |time| traffic(time, index));
            let header = [0x45, 0, 0, 0, 0, 0, 0, 0, 64, 17, 0, 0, 192, 0, 2, source, 192, 0, 2, 1];
            for _ in 0..packets {
                let verdict = engine.send(now, &CapturedFrame::raw_ip(&header, 100));
                outcome.passed[(time - START) as usize] += u64::from(verdict == Verdict::Pass);
                outcome.sent += 1;
            }
            if time == *next_round {
                *next_round += period + random.u64(..2);
                let batch = node.report(engine.view(), now);
                if random.f64() >= network.loss {
                    on_the_way.push((time + random.u64(..=network.delay), (id, batch)));
                    let others = redis.iter().filter(|(other, _)| **other != id);
                    node.settle(
                        engine.view(),
                        others.map(|(id, batch)| (*id, batch.clone())).collect(),
                        now,
                    );
                } else {
                    node.miss(engine.view(), now);
                }
            }
        }
    }
    outcome
}

/// N·(B + R·D), where news takes at most D: three periods, the delay and the exchanges lost in a row.
fn overshoot(network: Network) -> u64 {
    let lost = if network.loss > 0.0 { 3 } else { 0 };
    network.nodes as u64 * (100 + (3 + lost) * PERIOD.as_millis() as u64 + network.delay)
}

#[test]
fn a_flood_gets_one_allowance_however_it_is_spread() {
    for network in [THREE, Network { nodes: 10, ..HUNDRED }, HUNDRED] {
        let nodes = network.nodes;
        let spreads: [(&str, Spread); 5] = [
            ("all", &|_, _| 3),
            ("one", &|_, node| if node == 0 { 3 } else { 0 }),
            ("hopping", &|time, node| {
                if time as usize / 300 % nodes.min(10) == node { 5 } else { 0 }
            }),
            ("one and a trickle", &|time, node| {
                if node == 0 { 3 } else { u64::from(time % 200 == node as u64) }
            }),
            ("thinly", &|time, node| {
                u64::from((time as usize * 2) % nodes == node)
                    + u64::from((time as usize * 2 + 1) % nodes == node)
            }),
        ];
        for (name, spread) in spreads {
            let outcome = simulate(LIMIT, network, 1, |time, node| (spread(time, node), 7));
            let percent = outcome.total() as f64 / (100 + RUN) as f64 * 100.0;
            let burst = outcome.worst_burst();
            println!("{nodes} nodes, {name}: {percent:.1}% of one allowance, worst burst {burst}");
            assert!(burst <= overshoot(network), "{nodes} nodes, {name}: {burst}");
            assert!(
                percent >= 95.0 && (nodes > 10 || percent <= 105.0),
                "{nodes} nodes, {name}: {percent}%"
            );
        }
    }
}

#[test]
fn a_source_within_its_limit_loses_nothing() {
    for (network, seed) in
        [(THREE, 1), (Network { nodes: 5, delay: 300, loss: 0.3 }, 2), (HUNDRED, 3)]
    {
        let mut random = Rng::with_seed(seed);
        let mut chosen = 0;
        // At 80% of the rate, mostly to a few nodes, and with a burst of 90 each second.
        let outcome = simulate(LIMIT, network, seed, |time, node| {
            if node == 0 {
                chosen = (random.f64().powi(4) * network.nodes as f64) as usize;
            }
            let packets = if time % 1000 == 0 { 90 } else { u64::from(time % 10 < 7) };
            (if node == chosen { packets } else { 0 }, 7)
        });
        assert_eq!(outcome.total(), outcome.sent, "{} nodes", network.nodes);
    }
}

#[test]
fn a_debt_ends_and_the_source_is_then_left_alone() {
    let outcome = simulate(LIMIT, HUNDRED, 4, |time, node| {
        (if time < 1000 { 3 } else { u64::from(node == 0 && time % 2 == 0) }, 7)
    });
    assert_eq!(outcome.passed[13_000..].iter().sum::<u64>(), 3500);
}

#[test]
fn every_kind_of_token_bucket_is_shared_and_nothing_else_is() {
    for (flags, allowances) in [
        ("--subnet-rate 1000pps", 1.05),
        ("--total-rate 1000pps", 1.05),
        ("--rate 100kB/s --capacity 10000 --ipv4-prefix 24", 1.0),
        ("--rate 4000/s --cost 4 --capacity 400 --ipv4-prefix 24 --action delay", 1.0),
        ("--rate 1000pps --capacity 100 --ipv4-prefix 24 --scope node", 3.0),
        ("--rate 1000pps --meter sliding-window --ipv4-prefix 24", 3.0),
    ] {
        let passed =
            simulate(flags, THREE, 5, |time, _| (3, time as u8)).total() as f64 / RUN as f64;
        assert!((passed / allowances - 1.0).abs() < 0.05, "{flags}: {passed}");
    }
}

#[test]
fn limits_per_flow_per_destination_and_over_all_rules_are_shared() {
    let two_rules =
        "rule = [{ name = 'a', from = '192.0.2.0/25' }, { name = 'b', from = '192.0.2.128/26' }]";
    for (toml, sources) in [
        ("rule = [{ name = 'a', limit = [{ per = 'flow', rate = 1000 }] }]".into(), 1),
        ("rule = [{ name = 'a', limit = [{ per = 'destination', rate = 1000 }] }]".into(), 256),
        (format!("limit = [{{ per = 'all', rate = 1000 }}]\n{two_rules}"), 256),
    ] {
        let outcome = simulate(&toml, THREE, 5, |time, _| (3, (time % sources) as u8));
        let allowances = outcome.total() as f64 / (1000 + RUN) as f64;
        assert!((allowances - 1.0).abs() < 0.06, "{toml}: {allowances}");
    }
}

#[test]
fn a_slow_limit_is_shared_too() {
    let outcome = simulate("--rate 2/s --capacity 5", THREE, 6, |time, node| {
        (u64::from(time % 300 == node as u64 * 100), 7)
    });
    assert!((40..=48).contains(&outcome.total()), "{}", outcome.total());
}
