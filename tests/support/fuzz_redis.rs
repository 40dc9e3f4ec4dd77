//! What must hold of a node, whatever it reads from Redis.

use std::collections::BTreeMap;

use limiter_user::{
    bans::{
        Ban, Date, Merge, Moment, Source, Uptime,
        cluster::{self, Clocks, Ledger},
    },
    cluster::{Batch, Node},
    offline::Engine,
};

use crate::{
    frames::{udp, v4},
    scripted::{Pass, policy},
};

const SECOND: u64 = 1_000_000_000;

/// Two batches of one peer, the second from the middle of the input, leave a quiet source alone.
pub fn batch(input: &[u8]) {
    let engine = Engine::new(policy("rule = [{ name = 'a', limit = [{ rate = 10 }] }]"), 8);
    let mut node = Node::new(engine.view());
    for (bytes, now) in [(input, SECOND), (&input[input.len() / 2..], SECOND + SECOND / 20)] {
        let Ok(batch) = Batch::decode(bytes) else { continue };
        node.report(engine.view(), now);
        node.settle(engine.view(), vec![(2, batch)], now);
    }
    assert_eq!(engine.send(2 * SECOND, &&udp(v4(1))[..]), Pass);
}

/// A peer's bans are news once, and this node can still outbid each of them.
pub fn bans(input: &[u8]) {
    let Ok(theirs) = cluster::decode(input) else { return };
    let now = Moment { uptime: Uptime(SECOND), date: Date(1), boot: None };
    let clocks = Clocks { theirs: now.uptime, ours: now.uptime };
    let merged = |held: &mut BTreeMap<_, Vec<Ban>>, bans: Vec<Ban>, source| {
        let merge = Merge { source, keeps_unbans: true, now: now.uptime };
        for ban in bans {
            merge.put(held.entry(ban.prefix).or_default(), ban);
        }
        Ledger::of(held.values().flatten().cloned().collect())
    };
    let mut own = BTreeMap::new();
    let mut other = BTreeMap::new();
    let (news, _) = Ledger::default().news(theirs.clone(), clocks, now);
    let ledger = merged(&mut own, news.clone(), Source::Copy);
    assert!(ledger.news(theirs, clocks, now).0.is_empty());

    let later = Moment { date: Date(SECOND), ..now };
    let mut copy = |ledger: &Ledger| {
        let (news, skipped) =
            merged(&mut other, Vec::new(), Source::Copy).news(ledger.groups(), clocks, later);
        assert_eq!((merged(&mut other, news, Source::Copy).digest, skipped), (ledger.digest, 0));
    };
    copy(&ledger);
    let outbid = |ban: &Ban| Ban {
        covers: ban.covers.clone(),
        ..Ban::new(ban.prefix, ban.owner.clone(), Date(2), Uptime::NEVER)
    };
    let ledger = merged(&mut own, news.iter().map(outbid).collect(), Source::Command);
    copy(&ledger);
    assert!(ledger.groups().iter().flat_map(|group| &group.bans).all(|shared| shared.is_ban));
}
