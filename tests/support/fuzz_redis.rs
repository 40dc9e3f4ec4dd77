//! What must hold of a node, whatever it reads from Redis.

use limiter_user::{
    bans::{ActiveBan, BanOwner},
    cluster::{BanRecords, Batch, Moment, Node, PeerBans},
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

/// A peer's records are news once, and this node can still outbid each of them.
pub fn bans(input: &[u8]) {
    let at = |date| Moment { now: SECOND, date };
    for peer in [1, 2] {
        let Ok(theirs) = PeerBans::decode(peer, input) else { continue };
        let mut records = BanRecords::default();
        records.observe(Vec::new(), 4, at(1));
        let (news, _) = records.news(theirs, 1, at(1));
        let bans: Vec<_> = news.iter().map(|record| record.as_ban()).collect();
        records.expect(&bans);
        news.into_iter().for_each(|record| records.insert(record));
        assert!(records.news(PeerBans::decode(peer, input).unwrap(), 1, at(1)).0.is_empty());

        let mut other = BanRecords::default();
        let mut copy = |records: &BanRecords, date| {
            let (news, skipped) = other.news(PeerBans::ByOwner(records.by_owner()), 1, at(date));
            news.into_iter().for_each(|record| other.insert(record));
            assert_eq!((other.digest, skipped), (records.digest, 0));
        };
        copy(&records, 1);
        let own =
            bans.iter().map(|ban| ActiveBan::new(ban.prefix, BanOwner::Anonymous, 9 * SECOND));
        records.observe(own.collect(), 4, at(2));
        copy(&records, SECOND);
        let is_banned = |ban: &ActiveBan| {
            records.by_prefix().iter().any(|record| record.prefix == ban.prefix && record.is_ban)
        };
        assert!(bans.iter().take(8).all(is_banned));
    }
}
