//! Bans as the disk holds them. The kernel's clock starts again at boot, so these go by the date.

use std::collections::BTreeMap;

use limiter_common::layout::bans::FOREVER;
use serde::{Deserialize, Serialize};

use crate::{
    bans::{ActiveBan, BanOwner, BanReason},
    kernel::bpf::clock,
    policy::Prefix,
};

const NANOSECONDS_IN_A_MILLISECOND: u64 = 1_000_000;

/// The kernel's clock in nanoseconds, and the date in milliseconds.
#[derive(Clone, Copy)]
pub struct Moment {
    pub now: u64,
    pub date: u64,
}

impl Moment {
    pub fn now() -> Self {
        Self { now: clock::now(), date: clock::date() / 1000 }
    }

    /// This moves only when the date is set, or the host has slept.
    pub fn date_of_boot(self) -> u64 {
        self.date.saturating_sub(self.now / NANOSECONDS_IN_A_MILLISECOND)
    }
}

/// Each ban in it replaces the one that earlier records have for that prefix and owner.
#[derive(Serialize, Deserialize)]
pub struct BanRecord {
    date: u64,
    bans: Vec<Group>,
}

#[derive(Serialize, Deserialize)]
struct Group {
    #[serde(flatten)]
    terms: Terms,
    prefixes: Vec<Prefix>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Terms {
    owner: BanOwner,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reason: Option<BanReason>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    from_cluster: bool,
    /// In microseconds, or zero.
    made: u64,
    /// At the record's date. Zero lifts a ban, and nothing makes it endless.
    milliseconds_left: Option<u64>,
}

impl BanRecord {
    pub fn of(bans: &[ActiveBan], Moment { now, date }: Moment) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for ban in bans {
            let terms = Terms {
                owner: ban.owner.clone(),
                reason: ban.reason.clone(),
                from_cluster: ban.is_from_cluster,
                made: ban.date,
                milliseconds_left: ban.time_left(now).map(|left| left.as_millis() as u64),
            };
            groups.entry(terms).or_default().push(ban.prefix);
        }
        let bans = groups.into_iter().map(|(terms, prefixes)| Group { terms, prefixes });
        Self { date, bans: bans.collect() }
    }

    /// The bans that still hold after all of `records`.
    pub fn replay(records: Vec<Self>, Moment { now, date }: Moment) -> Vec<ActiveBan> {
        // A host with no battery boots in the past, which must not lengthen a ban.
        let today = records.iter().map(|record| record.date).fold(date, u64::max);
        let mut bans = Vec::new();
        for BanRecord { date, bans: groups } in records {
            for Group { terms, prefixes } in groups {
                let until = terms.milliseconds_left.map_or(FOREVER, |left| {
                    let left = left.saturating_sub(today - date);
                    now.saturating_add(left.saturating_mul(NANOSECONDS_IN_A_MILLISECOND))
                });
                bans.extend(prefixes.into_iter().map(|prefix| ActiveBan {
                    date: terms.made,
                    reason: terms.reason.clone(),
                    is_from_cluster: terms.from_cluster,
                    ..ActiveBan::new(prefix, terms.owner.clone(), until)
                }));
            }
        }
        bans.reverse();
        bans.sort_by(|a, b| (a.prefix, &a.owner).cmp(&(b.prefix, &b.owner)));
        bans.dedup_by(|a, b| (a.prefix, &a.owner) == (b.prefix, &b.owner));
        bans.retain(|ban| ban.until > now);
        bans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    const VERSION_1: [&str; 2] = [
        concat!(
            r#"{"date":50000,"bans":["#,
            r#"{"owner":"anonymous","made":7,"milliseconds_left":null,"prefixes":["10.0.0.0/8","::1"]},"#,
            r#"{"owner":"automatic","from_cluster":true,"made":0,"milliseconds_left":5000,"prefixes":["::2"]},"#,
            r#"{"owner":{"named":"a"},"reason":"b","made":9,"milliseconds_left":60000,"prefixes":["::1"]}]}"#,
        ),
        r#"{"date":52000,"bans":[{"owner":"anonymous","made":0,"milliseconds_left":0,"prefixes":["::1"]}]}"#,
    ];

    fn replayed(records: &[&str], date: u64) -> Vec<ActiveBan> {
        let records = records.iter().map(|json| serde_json::from_str(json).unwrap());
        BanRecord::replay(records.collect(), Moment { now: SECOND, date })
    }

    fn seconds_left(date: u64) -> Vec<Option<u64>> {
        let bans = replayed(&VERSION_1, date);
        bans.iter().map(|ban| ban.time_left(SECOND).map(|left| left.as_secs())).collect()
    }

    #[test]
    fn version_1_never_changes() {
        let bans = replayed(&VERSION_1[..1], 50_000);
        let again = BanRecord::of(&bans, Moment { now: SECOND, date: 50_000 });
        assert_eq!(serde_json::to_string(&again).unwrap(), VERSION_1[0]);
    }

    #[test]
    fn the_time_that_a_host_was_down_counts() {
        assert_eq!(seconds_left(53_000), [None, Some(57), Some(2)]);
        assert_eq!(seconds_left(55_000), [None, Some(55)]);
    }

    #[test]
    fn a_date_in_the_past_lengthens_no_ban() {
        assert_eq!(seconds_left(0), [None, Some(58), Some(3)]);
    }
}
