//! Bans as the disk holds them.
//!
//! Uptime is certain, but stops while a host is down. The date goes on, but may be wrong. So a saved
//! ban holds until its end date or until it has had all of its uptime, and only the second takes it
//! off the disk. One that a wrong date has ended is *dormant*, and returns when the date is right.

use std::{collections::BTreeMap, ops::Not, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    ban::{Ban, BanOwner, Origin},
    covers::Covers,
    label::BanReason,
    time::{Date, Moment, Uptime},
};
use crate::policy::Prefix;

/// The most that one damaged line of a rewritten file can lose.
const BANS_IN_A_RECORD: usize = 1000;

/// Each ban in it replaces what earlier records say of that prefix, owner and scope. Its times are in
/// milliseconds.
#[derive(Serialize, Deserialize)]
pub struct Record {
    date: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    boot: Option<Boot>,
    /// A cluster may have copies of the bans.
    #[serde(default, skip_serializing_if = "Not::not")]
    shared: bool,
    bans: Vec<Group>,
    /// They stand apart, as an earlier release would have them cover everything.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    narrow_bans: Vec<Group>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Boot {
    id: u64,
    uptime: u64,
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
    #[serde(default, skip_serializing_if = "Covers::is_everything")]
    covers: Covers,
    /// In microseconds, or zero.
    made: u64,
    #[serde(default, skip_serializing_if = "Not::not")]
    lifted: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reason: Option<BanReason>,
    #[serde(default, skip_serializing_if = "Not::not")]
    from_cluster: bool,
    /// How long it drops packets from the record's date on. Nothing makes it endless.
    milliseconds_left: Option<u64>,
    /// Only where that does not say it all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    life: Option<Life>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Life {
    uptime_left: u64,
    end_date: Option<u64>,
}

impl Life {
    fn starting(date: Date, milliseconds: u64) -> Self {
        let end_date =
            date.is_plausible().then(|| date.milliseconds().saturating_add(milliseconds));
        Self { uptime_left: milliseconds, end_date }
    }
}

#[derive(Clone)]
struct SavedBan {
    /// Its end is the latest that uptime allows.
    ban: Ban,
    end_date: Option<Date>,
}

impl SavedBan {
    fn of(ban: Ban, now: Moment) -> Self {
        // No date may end an unban early.
        let left = now.uptime.until(ban.end).filter(|_| !ban.is_lifted).map(milliseconds);
        let end_date = left.and_then(|left| Life::starting(now.date, left).end_date);
        Self { ban, end_date: end_date.map(Date::from_milliseconds) }
    }

    fn end(&self, today: Moment) -> Uptime {
        let by_date = today.uptime.after(self.end_date.map(|end| today.date.until(end)));
        self.ban.end.min(by_date)
    }

    fn terms(&self, now: Moment, is_shared: bool) -> Terms {
        let ban = &self.ban;
        let left = now.uptime.until(self.end(now)).map(milliseconds);
        let milliseconds_left = if ban.is_lifted { Some(0) } else { left };
        let life = now.uptime.until(ban.end).map(|left| Life {
            uptime_left: milliseconds(left),
            end_date: self.end_date.map(Date::milliseconds),
        });
        let implied = milliseconds_left.map(|left| Life::starting(now.date, left));
        Terms {
            owner: ban.owner.clone(),
            covers: ban.covers.clone(),
            made: ban.made.0,
            lifted: ban.is_lifted,
            reason: ban.reason.clone(),
            from_cluster: ban.origin == Origin::Cluster,
            milliseconds_left,
            // Outside a cluster, an unban has done its work once it is written.
            life: life.filter(|_| life != implied && (is_shared || !ban.is_lifted)),
        }
    }
}

impl Record {
    /// `bans` has each owner's unban of a prefix before its later ban.
    pub fn of(bans: &[Ban], is_shared: bool, now: Moment) -> Self {
        Self::of_saved(bans.iter().map(|ban| SavedBan::of(ban.clone(), now)), is_shared, now)
    }

    pub fn each_of(bans: &[Ban], now: Moment) -> Vec<Self> {
        bans.chunks(BANS_IN_A_RECORD).map(|bans| Self::of(bans, false, now)).collect()
    }

    fn of_saved(bans: impl Iterator<Item = SavedBan>, shared: bool, now: Moment) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for saved in bans {
            groups.entry(saved.terms(now, shared)).or_default().push(saved.ban.prefix);
        }
        let groups = groups.into_iter().map(|(terms, prefixes)| Group { terms, prefixes });
        let (bans, narrow_bans) = groups.partition(|group| group.terms.covers.is_everything());
        Self {
            date: now.date.milliseconds(),
            boot: now.boot.map(|id| Boot { id, uptime: now.uptime.0 / 1_000_000 }),
            shared,
            bans,
            narrow_bans,
        }
    }

    /// `latest` is the last known instant of some boot.
    fn into_bans(self, latest: Option<Boot>, now: Uptime) -> impl Iterator<Item = SavedBan> {
        let one_boot = self.boot.zip(latest).filter(|(then, latest)| then.id == latest.id);
        let passed = one_boot.map_or(0, |(then, latest)| latest.uptime.saturating_sub(then.uptime));
        let date = Date::from_milliseconds(self.date);
        self.bans.into_iter().chain(self.narrow_bans).flat_map(move |Group { terms, prefixes }| {
            let life =
                terms.life.or(terms.milliseconds_left.map(|left| Life::starting(date, left)));
            let left =
                life.map(|life| Duration::from_millis(life.uptime_left.saturating_sub(passed)));
            prefixes.into_iter().map(move |prefix| SavedBan {
                ban: Ban {
                    prefix,
                    owner: terms.owner.clone(),
                    covers: terms.covers.clone(),
                    ttl: None,
                    reason: terms.reason.clone(),
                    made: Date(terms.made),
                    end: now.after(left),
                    is_lifted: terms.lifted,
                    origin: if terms.from_cluster { Origin::Cluster } else { Origin::Local },
                },
                end_date: life.and_then(|life| life.end_date).map(Date::from_milliseconds),
            })
        })
    }
}

/// What files of bans come to.
pub struct SavedBans {
    bans: Vec<SavedBan>,
    pub is_shared: bool,
    now: Moment,
    /// The same, but with the last plausible date if the clock has not been set.
    today: Moment,
}

impl SavedBans {
    pub fn replay<const N: usize>(files: [Vec<Record>; N], now: Moment) -> Self {
        let records = || files.iter().flatten();
        let dates = records().map(|record| Date::from_milliseconds(record.date));
        let date = if now.date.is_plausible() { now.date } else { dates.fold(now.date, Date::max) };
        let is_shared = records().any(|record| record.shared);
        let bans = files.into_iter().flat_map(|file| standing(file, now)).collect();
        Self { bans, is_shared, now, today: Moment { date, ..now } }
    }

    /// The bans and unbans that hold today.
    pub fn current(&self) -> Vec<Ban> {
        let current = |saved: &SavedBan| {
            let ban = &saved.ban;
            let end = saved.end(self.today);
            if end > self.now.uptime {
                return Some(Ban { end, ..ban.clone() });
            }
            // A peer must not put the ban that a dormant one replaced in its place.
            let may_have_replaced =
                self.is_shared && !ban.is_automatic() && ban.made != Date::UNKNOWN;
            may_have_replaced.then(|| ban.lifted(ban.made.previous()))
        };
        self.bans.iter().filter_map(current).collect()
    }

    /// Dormant ones too, and no unbans.
    pub fn bans(&self) -> impl Iterator<Item = &Ban> {
        self.bans.iter().map(|saved| &saved.ban).filter(|ban| !ban.is_lifted)
    }

    pub fn dormant(&self) -> impl Iterator<Item = &Ban> {
        let dormant = self.bans.iter().filter(|saved| saved.end(self.today) <= self.now.uptime);
        dormant.map(|saved| &saved.ban)
    }

    /// The records of a file with all that the kernel holds, and with those of these bans that it
    /// has not been given: the dormant ones, and the others too unless they `are_restored`.
    pub fn merged(self, in_kernel: Vec<Ban>, are_restored: bool, is_shared: bool) -> Vec<Record> {
        let now = self.now;
        let today = self.today;
        let mut bans: Vec<_> = in_kernel.into_iter().map(|ban| SavedBan::of(ban, now)).collect();
        bans.sort_by(|a, b| a.ban.subject().cmp(&b.ban.subject()));
        let mut absent = Vec::new();
        for saved in self.bans {
            let subject = saved.ban.subject();
            let first = bans.partition_point(|held| held.ban.subject() < subject);
            let held = bans[first..].iter_mut().take_while(|held| held.ban.subject() == subject);
            match held
                .filter(|held| held.ban.rank() >= saved.ban.rank())
                .min_by_key(|held| held.ban.rank())
            {
                // A wrong date may have made the kernel's copy too short, or given it the wrong end.
                Some(held) if held.ban.rank() == saved.ban.rank() => {
                    held.ban.end = held.ban.end.max(saved.ban.end);
                    held.end_date = held.end_date.max(saved.end_date);
                }
                None if !are_restored || saved.end(today) <= now.uptime => absent.push(saved),
                _ => {}
            }
        }
        bans.append(&mut absent);
        bans.retain(|saved| is_shared || !saved.ban.is_lifted);
        bans.sort_by_key(|saved| (saved.ban.prefix, saved.ban.rank()));
        let each = bans.chunks(BANS_IN_A_RECORD);
        let mut records: Vec<_> =
            each.map(|bans| Record::of_saved(bans.iter().cloned(), is_shared, now)).collect();
        if records.is_empty() && is_shared {
            records.push(Record::of(&[], is_shared, now));
        }
        records
    }
}

/// Each owner's last unban of a prefix and its last ban after that, if they have uptime left.
fn standing(file: Vec<Record>, now: Moment) -> Vec<SavedBan> {
    let last = file.last().and_then(|record| record.boot);
    let latest = match last {
        Some(Boot { id, .. }) if Some(id) == now.boot => {
            Some(Boot { id, uptime: now.uptime.0 / 1_000_000 })
        }
        _ => last,
    };
    let mut bans: Vec<_> =
        file.into_iter().flat_map(|record| record.into_bans(latest, now.uptime)).collect();
    bans.reverse();
    bans.sort_by(|a, b| a.ban.subject().cmp(&b.ban.subject()));
    bans.dedup_by(|earlier, later| {
        let earlier = &earlier.ban;
        let later = &later.ban;
        earlier.subject() == later.subject() && (later.is_lifted || !earlier.is_lifted)
    });
    bans.retain(|saved| saved.ban.end > now.uptime);
    bans
}

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u64 = 86_400_000;

    /// In milliseconds, as the records below have it.
    const TODAY: u64 = 1_800_000_050_000;

    /// As release 1f3b79a wrote them.
    const RECORDS: [&str; 2] = [
        concat!(
            r#"{"date":1800000050000,"bans":["#,
            r#"{"owner":"anonymous","made":7,"milliseconds_left":null,"prefixes":["10.0.0.0/8","::1"]},"#,
            r#"{"owner":"automatic","from_cluster":true,"made":0,"milliseconds_left":5000,"prefixes":["::2"]},"#,
            r#"{"owner":{"named":"a"},"reason":"b","made":9,"milliseconds_left":60000,"prefixes":["::1"]}]}"#,
        ),
        r#"{"date":1800000052000,"bans":[{"owner":"anonymous","made":0,"milliseconds_left":0,"prefixes":["::1"]}]}"#,
    ];

    fn at(boot: u64, uptime: u64, date: u64) -> Moment {
        Moment {
            uptime: Uptime(uptime * 1_000_000),
            date: Date::from_milliseconds(date),
            boot: Some(boot),
        }
    }

    fn seconds_left(saved: &SavedBans) -> Vec<Option<u64>> {
        let left = |ban: &Ban| saved.now.uptime.until(ban.end).map(|left| left.as_secs());
        saved.current().iter().map(left).collect()
    }

    fn replayed(date: u64) -> SavedBans {
        let records = RECORDS.map(|json| serde_json::from_str(json).unwrap());
        SavedBans::replay([records.into()], at(1, 1000, date))
    }

    /// Restores the bans and writes them back, as an attach does.
    fn booted(saved: SavedBans, next: Moment) -> SavedBans {
        let restored = saved.current();
        SavedBans::replay([saved.merged(restored, true, false)], next)
    }

    #[test]
    fn version_1_never_changes() {
        let now = Moment { boot: None, ..at(1, 1000, TODAY) };
        let saved = SavedBans::replay([vec![serde_json::from_str(RECORDS[0]).unwrap()]], now);
        let again = serde_json::to_value(Record::of(&saved.current(), false, now)).unwrap();
        assert_eq!(again, serde_json::from_str::<serde_json::Value>(RECORDS[0]).unwrap());
    }

    #[test]
    fn a_narrow_ban_is_kept_apart_from_the_same_owners_wide_one() {
        let json = concat!(
            r#"{"date":1800000050000,"bans":["#,
            r#"{"owner":"anonymous","made":7,"milliseconds_left":null,"prefixes":["::1"]}],"narrow_bans":["#,
            r#"{"owner":"anonymous","covers":"all","made":7,"milliseconds_left":null,"prefixes":["::1"]},"#,
            r#"{"owner":"anonymous","covers":{"rule":"web"},"made":7,"milliseconds_left":null,"prefixes":["::1"]}]}"#,
        );
        let now = Moment { boot: None, ..at(1, 1000, TODAY) };
        let saved = SavedBans::replay([vec![serde_json::from_str(json).unwrap()]], now);
        assert_eq!(serde_json::to_string(&Record::of(&saved.current(), false, now)).unwrap(), json);
    }

    #[test]
    fn the_time_that_a_host_was_down_counts() {
        assert_eq!(seconds_left(&replayed(TODAY + 3000)), [None, Some(57), Some(2)]);
        assert_eq!(seconds_left(&replayed(TODAY + 5000)), [None, Some(55)]);
    }

    #[test]
    fn a_date_in_the_past_lengthens_no_ban() {
        assert_eq!(seconds_left(&replayed(0)), [None, Some(58), Some(3)]);
        assert_eq!(seconds_left(&replayed(TODAY - DAY)), [None, Some(60), Some(5)]);
    }

    #[test]
    fn any_number_of_boots_with_wrong_dates_takes_nothing_from_a_ban() {
        let mut saved = replayed(TODAY + 365 * DAY);
        for (boot, date) in (2..).zip([0, TODAY + 30_000, TODAY + 9 * DAY, 0, TODAY + 3000]) {
            saved = booted(saved, at(boot, 1000, date));
        }
        assert_eq!(seconds_left(&saved)[..2], [None, Some(57)]);
    }

    #[test]
    fn a_dormant_ban_goes_once_it_has_had_its_uptime() {
        let later =
            |uptime| booted(replayed(TODAY + DAY), at(1, 1000 + uptime, TODAY + DAY + uptime));
        assert_eq!([4000, 59_000, 60_000].map(|uptime| later(uptime).bans().count()), [3, 2, 1]);
    }
}
