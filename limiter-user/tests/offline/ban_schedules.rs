//! Random schedules of bans, unbans, exchanges and reboots, on nodes that have the real rule for
//! merging and the real formats of the disk and of Redis, and a map in place of the kernel.
//!
//! `serve` and Redis hold nothing of their own, so their restarts are only gaps between exchanges.

use std::{collections::BTreeMap, time::Duration};

use limiter_user::{
    bans::{
        Ban, BanOwner, Covers, Date, Merge, Moment, Source, Uptime,
        cluster::{self, Clocks, Ledger},
        disk::{Record, SavedBans},
    },
    policy::Prefix,
};

const START: Date = Date(1_800_000_000_000_000);
const YEAR: Duration = Duration::from_secs(365 * 86_400);

#[derive(Default)]
struct Node {
    kernel: BTreeMap<Prefix, Vec<Ban>>,
    /// Lines of JSON.
    disk: Vec<String>,
    boot: u64,
    booted_at: Duration,
    /// How far its date is ahead.
    error: Duration,
}

impl Node {
    fn now(&self, time: Duration) -> Moment {
        let uptime = Uptime(1).after(Some(time - self.booted_at));
        Moment { uptime, date: START.after(time + self.error), boot: Some(self.boot) }
    }

    fn held(&self, time: Duration) -> Vec<Ban> {
        let now = self.now(time).uptime;
        self.kernel.values().flatten().filter(|ban| ban.end > now).cloned().collect()
    }

    fn put(&mut self, mut bans: Vec<Ban>, source: Source, time: Duration) -> Vec<Ban> {
        let merge = Merge { source, keeps_unbans: true, now: self.now(time).uptime };
        bans.sort_by_key(Ban::rank);
        let put = |ban: Ban| {
            let held = self.kernel.entry(ban.prefix).or_default();
            held.retain(|ban| ban.end > merge.now);
            merge.put(held, ban)
        };
        bans.into_iter().flat_map(put).collect()
    }

    fn change(&mut self, bans: Vec<Ban>, source: Source, time: Duration) -> Vec<Ban> {
        let changes = self.put(bans, source, time);
        self.disk.push(serde_json::to_string(&Record::of(&changes, true, self.now(time))).unwrap());
        changes
    }

    fn reboot(&mut self, time: Duration, error: Duration) {
        let records = self.disk.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
        *self = Self { boot: self.boot + 1, booted_at: time, error, ..Self::default() };
        let saved = SavedBans::replay([records], self.now(time));
        self.put(saved.current(), Source::Copy, time);
        let records = saved.merged(self.held(time), true, true);
        self.disk = records.iter().map(|record| serde_json::to_string(record).unwrap()).collect();
    }
}

fn exchange(nodes: &mut [Node], from: usize, to: usize, time: Duration) {
    let bytes = cluster::encode(&Ledger::of(nodes[from].held(time)).groups()).unwrap();
    let clocks = Clocks { theirs: nodes[from].now(time).uptime, ours: nodes[to].now(time).uptime };
    let ledger = Ledger::of(nodes[to].held(time));
    let (news, _) = ledger.news(cluster::decode(&bytes).unwrap(), clocks, nodes[to].now(time));
    nodes[to].change(news, Source::Copy, time);
}

/// A ban that some command made, and when it ends unless it is lifted.
struct Made {
    ban: Ban,
    ends: Option<Duration>,
    /// A node that held it has lifted it, or cut it short.
    is_overruled: bool,
}

fn run(seed: u64, has_wrong_dates: bool) -> usize {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut nodes: Vec<_> = (0..3).map(|_| Node::default()).collect();
    let mut time = Duration::ZERO;
    let mut made = Vec::<Made>::new();
    let mut last_words = Vec::<Ban>::new();
    for _ in 0..60 {
        time += Duration::from_secs(random.u64(1..300));
        let index = random.usize(..3);
        let kind = random.u8(..8);
        let prefix: Prefix = format!("10.0.0.{}", random.u8(..2)).parse().unwrap();
        let owner =
            if random.bool() { BanOwner::Anonymous } else { BanOwner::Named("a".parse().unwrap()) };
        let scopes = [Covers::Everything, Covers::Rule("web".parse().unwrap())];
        let covers = random.choice(scopes).unwrap();
        let node = &nodes[index];
        let now = nodes[index].now(time);
        let held = node
            .held(time)
            .into_iter()
            .find(|ban| ban.subject() == (prefix, &owner, &covers) && !ban.is_lifted);
        let term = random.choice([None, Some(600), Some(86_400)]).unwrap().map(Duration::from_secs);
        let word = match (kind, &held) {
            (0, _) => {
                let error =
                    if has_wrong_dates && random.u8(..3) == 0 { YEAR } else { Duration::ZERO };
                nodes[index].reboot(time, error);
                continue;
            }
            (1 | 2, _) => Ban {
                // Two nodes can give their bans the same date, so this tells them apart.
                reason: made.len().to_string().parse().ok(),
                covers,
                ..Ban::new(prefix, owner, now.date, now.uptime.after(term))
            },
            (3 | 4, Some(held)) => held.lifted(now.date),
            _ => {
                exchange(&mut nodes, random.usize(..3), index, time);
                continue;
            }
        };
        let word = nodes[index].change(vec![word], Source::Command, time).pop().unwrap();
        let overruled = held.filter(|held| word.is_lifted || held.outlasts(&word));
        let is_held =
            |other: &Ban| overruled.as_ref().is_some_and(|held| held.reason == other.reason);
        made.iter_mut().filter(|made| is_held(&made.ban)).for_each(|made| made.is_overruled = true);
        if !word.is_lifted {
            made.push(Made {
                ban: word.clone(),
                ends: term.map(|term| time + term),
                is_overruled: false,
            });
        }
        last_words.retain(|other| other.subject() != word.subject());
        last_words.push(word);
    }

    // The dates come right, and everybody hears from everybody.
    time += Duration::from_secs(random.u64(1..1000));
    nodes.iter_mut().for_each(|node| node.reboot(time, Duration::ZERO));
    for (from, to) in [(1, 0), (2, 0), (0, 1), (0, 2)] {
        exchange(&mut nodes, from, to, time);
    }
    let digests: Vec<_> = nodes.iter().map(|node| Ledger::of(node.held(time)).digest).collect();
    assert_eq!(digests, [digests[0]; 3], "seed {seed}");
    for node in &nodes {
        let mut in_force = node.held(time);
        in_force.retain(|ban| !ban.is_lifted);
        let holds = |ban: &Ban| in_force.iter().any(|other| other.reason == ban.reason);
        for Made { ban, ends, is_overruled } in &made {
            assert!(!(*is_overruled && holds(ban)), "seed {seed}: {ban:?} has come back");
            let is_due = last_words.contains(ban) && ends.is_none_or(|end| end > time);
            assert!(has_wrong_dates || !is_due || holds(ban), "seed {seed}: {ban:?} is lost");
        }
    }
    made.iter().filter(|made| made.is_overruled).count()
}

#[test]
fn nothing_that_was_lifted_comes_back_and_no_last_ban_is_lost() {
    let overruled: usize = (0..1000).map(|seed| run(seed, false)).sum();
    assert!(overruled > 2000, "{overruled}");
}

#[test]
fn nothing_that_was_lifted_comes_back_though_nodes_boot_with_wrong_dates() {
    let overruled: usize = (0..1000).map(|seed| run(seed, true)).sum();
    assert!(overruled > 2000, "{overruled}");
}
