//! A connection can be in either of two cache lines. With that choice, a table that is half full
//! has room for every one.

use super::{
    entry::{Entry, Event, Phase},
    maps::{ConnectionMaps, Room},
};
use crate::layout::{
    connections::{LINES, Line, WAYS},
    word::Word,
};

/// Gives whether the connection is in the room.
#[inline(always)]
pub fn update(maps: &impl ConnectionMaps, room: Room, hash: u64, event: Event, now: u64) -> bool {
    let Some(lines) = lines_of(maps, room, hash) else { return false };
    let Some(place) = first(lines, |place| Entry(place.own()).is_of(hash)) else { return false };
    let entry = Entry(place.own());
    if !entry.is_of(hash) || !entry.is_live(now) {
        return false;
    }
    let next = entry.after(event, now);
    if next != entry {
        place.replace(entry.0, next.0);
    }
    true
}

/// For a connection that this side has opened.
#[inline(always)]
pub fn is_forwarded(maps: &impl ConnectionMaps, hash: u64) -> bool {
    lines_of(maps, Room::Opened, hash)
        .and_then(|lines| first(lines, |place| Entry(place.own()).is_of(hash)))
        .is_some_and(|place| Entry(place.own()).is_forwarded())
}

/// For a connection that is not in the room. It never takes the place of one that is in use.
#[inline(always)]
pub fn add(
    maps: &impl ConnectionMaps,
    room: Room,
    hash: u64,
    phase: Phase,
    now: u64,
) -> Option<()> {
    let lines = lines_of(maps, room, hash)?;
    let new = Entry::new(hash, phase, now);
    let take = |place: &Word, is_wanted: fn(Entry, u64) -> bool| {
        let seen = place.own();
        is_wanted(Entry(seen), now) && place.replace(seen, new.0)
    };
    // A dead entry of its own is a free place, so it cannot stand ahead of the new one.
    let place = first(lines, |place| take(place, |entry, now| !entry.is_live(now)))
        .or_else(|| first(lines, |place| take(place, Entry::gives_way)));
    if place.is_none() {
        let tracker = maps.tracker()?;
        tracker.overflows.add(1);
        tracker.last_overflow.set(now);
    }
    place.map(drop)
}

#[inline(always)]
fn lines_of(maps: &impl ConnectionMaps, room: Room, hash: u64) -> Option<[&Line; 2]> {
    let index = (hash >> (64 - LINES.ilog2())) as u32;
    let first = maps.connection_line(room, index)?;
    let second = maps.connection_line(room, (index ^ (hash >> 2) as u32) % LINES)?;
    Some([first, second])
}

/// It takes the lines in turns, so that a new connection goes to the emptier one.
#[inline(always)]
fn first(lines: [&Line; 2], mut test: impl FnMut(&Word) -> bool) -> Option<&Word> {
    for way in 0..WAYS {
        for line in lines {
            if test(&line.0[way]) {
                return Some(&line.0[way]);
            }
        }
    }
    None
}
