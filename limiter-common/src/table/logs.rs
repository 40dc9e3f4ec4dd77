//! The logs of accepted times behind sliding windows. Part of the pinned format.
//!
//! A window of N in W is a token bucket of the same rate and capacity, and a ring of the times of
//! the last N packets. The bucket never refuses what the ring admits. It is there to rank the
//! source for eviction, and to go on limiting it if its ring is lost.

use bytemuck::{Pod, Zeroable};

use crate::{
    layout::{key::KeyHash, word::Word},
    opaque::opaque,
};

pub const LOGS_IN_A_SET: usize = 8;

/// The most packets in a window.
pub const MAX_COUNT: u32 = 4096;

/// The weight of a log that holds a whole window.
const FULL_WEIGHT: u64 = 1 << 16;
const OFFENDER_WEIGHT: u64 = FULL_WEIGHT + 1;

/// A log that was just claimed outweighs all others for this long, so that a rule's second window
/// cannot take the log of its first.
const CLAIM_NANOSECONDS: u64 = 1_000_000;

/// `count` is zero in a limit that is no window.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Window {
    pub count: u64,
    pub nanoseconds: u64,
    /// A refused source is put on hold only if it has longer than this to wait.
    pub cache_beyond: u64,
}

/// All the windows of a policy share one pool of logs.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Pool {
    pub sets: u32,
    /// Times in each ring.
    pub length: u32,
}

#[repr(C)]
#[derive(Zeroable)]
pub struct LogSet(pub [Log; LOGS_IN_A_SET]);

#[repr(C)]
#[derive(Zeroable)]
pub struct Log {
    state: Word,
    pub hash: Word,
    /// When its newest time leaves the window.
    pub expires: Word,
    /// How much is lost by forgetting it before then.
    pub weight: Word,
}

impl Log {
    #[inline(always)]
    pub fn state(&self) -> LogState {
        LogState(self.state.get())
    }
}

/// From the top: version (31 bits), lock (1), times held (16), next position (16).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LogState(pub u64);

impl LogState {
    const LOCK: u64 = 1 << 32;

    #[inline(always)]
    pub fn filled(self) -> u32 {
        self.0 as u32 >> 16
    }

    #[inline(always)]
    fn head(self) -> u32 {
        self.0 as u16 as u32
    }

    #[inline(always)]
    fn next(self, filled: u32, head: u32) -> u64 {
        ((self.0 >> 33) + 1) << 33 | u64::from(filled << 16 | head)
    }
}

/// A log, as it was when it was read.
#[derive(Clone, Copy)]
pub struct Seen {
    pub index: u32,
    pub state: LogState,
}

/// In what follows, `None` means that another CPU got in between.
pub trait Logs {
    fn pool(&self) -> Pool;
    fn set(&self, index: u32) -> Option<&LogSet>;
    fn time(&self, index: u32) -> Option<&Word>;

    #[inline(always)]
    fn log(&self, index: u32) -> Option<&Log> {
        Some(&self.set(index / LOGS_IN_A_SET as u32)?.0[index as usize % LOGS_IN_A_SET])
    }

    /// The key's own log, or else the one of its set that is least worth keeping.
    #[inline(always)]
    fn best_for(&self, hash: KeyHash, now: u64) -> Option<Seen> {
        let set = hash.group(self.pool().sets);
        let mut best = 0;
        for (way, log) in self.set(set)?.0.iter().enumerate() {
            let rank = if log.hash.get() == hash.0 {
                // Two CPUs may each have claimed one. Only one of them is ever written.
                (1 << 40) + u64::from(log.state().filled())
            } else if log.expires.get() <= now {
                1 << 32
            } else {
                u64::from(!(log.weight.get() as u32))
            };
            best = opaque(best.max(rank << 8 | way as u64));
        }
        let index = set * LOGS_IN_A_SET as u32 + best as u32 % LOGS_IN_A_SET as u32;
        let state = self.log(index)?.state();
        (state.0 & LogState::LOCK == 0).then_some(Seen { index, state })
    }

    /// Empties a log for another key. Gives whether the old key still needed it.
    #[inline(always)]
    fn claim(&self, seen: &mut Seen, hash: KeyHash, now: u64) -> Option<bool> {
        let log = self.lock(*seen)?;
        let was_needed = log.expires.get() > now && seen.state.filled() != 0;
        log.hash.set(hash.0);
        log.expires.set(now + CLAIM_NANOSECONDS);
        log.weight.set(u32::MAX.into());
        seen.state = LogState(seen.state.next(0, 0));
        log.state.publish(seen.state.0);
        Some(was_needed)
    }

    /// The time of the packet accepted `age` packets ago, where the latest is 1.
    #[inline(always)]
    fn accepted_at(&self, seen: Seen, age: u32) -> Option<u64> {
        let (length, head) = (self.pool().length, seen.state.head());
        let position = if head >= age { head - age } else { head + length - age };
        Some(self.time(seen.index * length + position)?.get())
    }

    /// How long until the window has room, which is zero if it has now.
    #[inline(always)]
    fn wait(&self, seen: Seen, window: &Window, now: u64) -> Option<u64> {
        if u64::from(seen.state.filled()) < window.count {
            return Some(0);
        }
        let oldest = self.accepted_at(seen, window.count as u32)?;
        (self.log(seen.index)?.state() == seen.state)
            .then_some((oldest + window.nanoseconds).saturating_sub(now))
    }

    /// A crowd can fill its windows without one refusal. It must not outweigh an offender.
    #[inline(always)]
    fn note_offence(&self, seen: Seen) {
        if let Some(log) = self.log(seen.index)
            && log.weight.get() != OFFENDER_WEIGHT
        {
            log.weight.set(OFFENDER_WEIGHT);
        }
    }

    #[inline(always)]
    fn lock(&self, seen: Seen) -> Option<&Log> {
        self.log(seen.index)
            .filter(|log| log.state.replace(seen.state.0, seen.state.0 | LogState::LOCK))
    }

    #[inline(always)]
    fn unlock(&self, seen: Seen) {
        if let Some(log) = self.log(seen.index) {
            log.state.publish(seen.state.0);
        }
    }

    /// Adds a time to a locked log, and unlocks it.
    #[inline(always)]
    fn append(&self, seen: Seen, window: &Window, now: u64) -> Option<()> {
        let (log, length, head) = (self.log(seen.index)?, self.pool().length, seen.state.head());
        let kept = if log.expires.get() > now { seen.state.filled() } else { 0 };
        let filled = (kept + 1).min(length);
        self.time(seen.index * length + head)?.set(now);
        log.expires.set(now + window.nanoseconds);
        let share = (u64::from(filled) * FULL_WEIGHT).checked_div(window.count)?;
        log.weight.set(share.min(FULL_WEIGHT));
        log.state.publish(seen.state.next(filled, if head + 1 < length { head + 1 } else { 0 }));
        Some(())
    }
}

/// Logs in ordinary or mapped memory.
#[derive(Clone, Copy, Default)]
pub struct LogSlices<'a> {
    pub pool: Pool,
    pub sets: &'a [LogSet],
    pub times: &'a [Word],
}

impl Logs for LogSlices<'_> {
    fn pool(&self) -> Pool {
        self.pool
    }

    fn set(&self, index: u32) -> Option<&LogSet> {
        self.sets.get(index as usize)
    }

    fn time(&self, index: u32) -> Option<&Word> {
        self.times.get(index as usize)
    }
}
