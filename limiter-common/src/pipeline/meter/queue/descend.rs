//! Reads the backlog of each level, and the pace of its share.

use crate::{
    host::Host,
    layout::queueing::{Backlog, HASHED_BACKLOGS},
    meter::backlog::{CREDIT, is_near},
    pipeline::meter::passage::{Hold, Kind, Level, Queueing},
    sharing::pace::{FORGOTTEN_AFTER, Steering},
    step::{apply, step},
};

/// Newcomers wait together, and have at least one part in so many of the rate.
const NEWCOMERS_PART: u64 = 8;

/// The index of a level that nothing is near to holding, and so needs no backlog.
pub(super) const NOWHERE: u32 = u32::MAX;

#[apply(step)]
#[needs(has_backlogs)]
pub(super) fn descend(host: &impl Host, queueing: &mut Queueing) {
    for depth in queueing.depths() {
        read_level(host, queueing, depth);
    }
}

#[apply(step)]
#[needs(has_backlogs)]
fn read_level(host: &impl Host, queueing: &mut Queueing, depth: u32) -> Option<()> {
    let parent = queueing.level(depth.wrapping_sub(1));
    let now = queueing.now;
    let is_shared = parent.hold().pace != 0;
    let holder_above = parent.holder;
    let level = queueing.level_mut(depth);
    level.share = Hold::NONE;
    level.pace_of_share = 0;
    level.is_found = false;
    match level.kind {
        Kind::Node => read_node(host.backlog(level.index)?, level, now),
        // A flow may still have packets waiting from a moment ago.
        Kind::Named | Kind::Address if !is_shared && level.own.pace == 0 => level.index = NOWHERE,
        _ => look_up(host, level)?,
    }
    if is_shared {
        read_share(host, queueing, depth)?;
    }
    let level = queueing.level_mut(depth);
    if level.share.pace >= level.own.pace {
        level.holder = holder_above;
    }
    let hold = level.hold();
    let holder = level.holder;
    if hold.backlog > queueing.longest.backlog {
        queueing.longest = hold;
        queueing.longest_for = holder;
    }
    Some(())
}

#[inline(always)]
fn read_node(backlog: &Backlog, level: &mut Level, now: u64) {
    level.is_found = backlog.tag.get() == level.tag;
    let ends_at = if level.is_found { backlog.own_ends_at.get() } else { 0 };
    level.own.backlog = (ends_at.wrapping_sub(now) as i64).max(-(CREDIT as i64));
    if !is_near(level.own.backlog, level.own.pace) {
        level.own.pace = 0;
    }
}

/// Finds the tag's own backlog, or else the one of its pair that has been idle for longer.
#[inline(always)]
fn look_up(host: &impl Host, level: &mut Level) -> Option<()> {
    let index = (level.tag >> 32) as u32 % HASHED_BACKLOGS;
    let first = host.backlog(index)?;
    let second = host.backlog(index ^ 1)?;
    level.index = index;
    level.is_found = true;
    if first.tag.get() == level.tag {
        return Some(());
    }
    level.is_found = second.tag.get() == level.tag;
    // One that is busy, or is being shared, is the dearer to forget.
    let used_at =
        |backlog: &Backlog| backlog.ends_at.get().max(backlog.steered_at.get() + FORGOTTEN_AFTER);
    level.index ^= u32::from(level.is_found || used_at(second) < used_at(first));
    Some(())
}

#[apply(step)]
#[needs(has_backlogs)]
fn read_share(host: &impl Host, queueing: &mut Queueing, depth: u32) -> Option<()> {
    let parent = queueing.level(depth.wrapping_sub(1));
    let level = queueing.level(depth);
    let above = host.backlog(parent.index)?;
    let now = queueing.now;
    let whole = parent.hold();
    let mut pace = steering(above, parent, level.weight, now).share(whole.pace, level.weight);
    // A child has whatever credit its parent has, so that an only child waits just as long.
    let mut least = whole.backlog.min(0);
    let ends_at = if level.is_found {
        if level.kind != Kind::Flow {
            least = -(CREDIT as i64);
        }
        host.backlog(level.index)?.ends_at.get()
    } else if level.is_newcomer() && parent.is_found {
        pace = pace.min(NEWCOMERS_PART * whole.pace);
        above.newcomers_end_at.get()
    } else {
        0
    };
    let backlog = (ends_at.wrapping_sub(now) as i64).max(least);
    let level = queueing.level_mut(depth);
    level.share = Hold { backlog, pace: if is_near(backlog, pace) { pace } else { 0 } };
    level.pace_of_share = pace;
    Some(())
}

#[inline(always)]
pub(super) fn steering(backlog: &Backlog, level: &Level, weight: u64, now: u64) -> Steering {
    let steered_at = backlog.steered_at.get();
    match level.is_found && steered_at != 0 && now < steered_at + FORGOTTEN_AFTER {
        true => Steering { divisor: backlog.divisor.get(), lead: backlog.lead.get() as i64 },
        false => Steering::for_one_child(weight),
    }
}
