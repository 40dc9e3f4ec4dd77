//! The pool of logs behind sliding windows.
//!
//! A window of N in W is a token bucket of the same rate and capacity, and a ring of the times of
//! the last N packets. The bucket never refuses what the ring admits. It is there to rank the
//! source for eviction, and to go on limiting it if its ring is lost or out of reach.

use bytemuck::Zeroable;

use crate::{
    layout::{
        key::KeyHash,
        log::{LOGS_IN_A_SET, Log, LogSet, LogState, Pool},
        meter::Window,
        word::Word,
    },
    opaque::opaque,
};

/// The weight of a log that holds a whole window.
const FULL_WEIGHT: u64 = 1 << 16;

/// Each refusal adds one to that, up to this.
const MOST_WEIGHT: u64 = 2 * FULL_WEIGHT;

/// A log, as it was when it was read.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct SeenLog {
    pub state: LogState,
    pub index: u32,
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

    #[inline(always)]
    fn set_of(&self, hash: KeyHash) -> u32 {
        hash.group(self.pool().sets)
    }

    /// The key's own log, or else the one of its set that is least worth keeping. `held` has a bit
    /// for each log of the set that the caller is using.
    #[inline(always)]
    fn best_for(&self, hash: KeyHash, held: u64, now: u64) -> Option<SeenLog> {
        let set = self.set_of(hash);
        let mut best = 0;
        for (way, log) in self.set(set)?.0.iter().enumerate() {
            let rank = if log.hash.get() == hash.0 {
                // Two CPUs may each have claimed one. Only one of them is ever written.
                (1 << 40) + u64::from(log.state().filled())
            } else if held >> way & 1 != 0 {
                0
            } else if log.expires.get() <= now {
                1 << 33
            } else {
                u64::from(!(log.weight.get() as u32)) + 1
            };
            best = opaque(best.max(rank << 8 | way as u64));
        }
        let index = set * LOGS_IN_A_SET as u32 + best as u32 % LOGS_IN_A_SET as u32;
        let state = self.log(index)?.state();
        (state.0 & LogState::LOCK == 0).then_some(SeenLog { index, state })
    }

    /// Whether a window that is enforced has times in it.
    #[inline(always)]
    fn is_needed(&self, seen: SeenLog, now: u64) -> bool {
        let is_live = |log: &Log| log.expires.get() > now && log.weight.get() != 0;
        seen.state.filled() != 0 && self.log(seen.index).is_some_and(is_live)
    }

    /// Empties a log for another key. Gives whether the old key still needed it.
    #[inline(always)]
    fn claim(&self, seen: &mut SeenLog, hash: KeyHash, now: u64) -> Option<bool> {
        let log = self.lock(*seen)?;
        let was_needed = self.is_needed(*seen, now);
        log.hash.set(hash.0);
        log.expires.set(0);
        seen.state = seen.state.next(0, 0);
        log.state.set(seen.state.0);
        Some(was_needed)
    }

    /// The time of the packet accepted `age` packets ago, where the latest is 1.
    #[inline(always)]
    fn accepted_at(&self, seen: SeenLog, age: u32) -> Option<u64> {
        let length = self.pool().length;
        let head = seen.state.head();
        let position = if head >= age { head - age } else { head + length - age };
        Some(self.time(seen.index * length + position)?.get())
    }

    /// How long until the window has room for so many packets, which is zero if it has now. An
    /// empty window takes any number, as a full bucket does.
    #[inline(always)]
    fn wait(&self, seen: SeenLog, window: &Window, packets: u32, now: u64) -> Option<u64> {
        let age = (window.count as u32).saturating_sub(packets) + 1;
        if seen.state.filled() < age {
            return Some(0);
        }
        let oldest = self.accepted_at(seen, age)?;
        (self.log(seen.index)?.state() == seen.state)
            .then_some((oldest + window.nanoseconds).saturating_sub(now))
    }

    /// A crowd can fill its windows, and be refused once or twice too. It must not outweigh an
    /// offender.
    #[inline(always)]
    fn note_refusal(&self, seen: SeenLog) {
        if let Some(log) = self.log(seen.index)
            && (1..MOST_WEIGHT).contains(&log.weight.get())
        {
            log.weight.bump(1);
        }
    }

    #[inline(always)]
    fn lock(&self, seen: SeenLog) -> Option<&Log> {
        self.log(seen.index)
            .filter(|log| log.state.replace(seen.state.0, seen.state.0 | LogState::LOCK))
    }

    #[inline(always)]
    fn unlock(&self, seen: SeenLog) {
        if let Some(log) = self.log(seen.index) {
            log.state.set(seen.state.0);
        }
    }

    /// Writes the time of one of a frame's packets, where the first is 0, in a locked log.
    #[inline(always)]
    fn write_time(&self, seen: SeenLog, packet: u32, now: u64) -> Option<()> {
        let length = self.pool().length;
        let position = (seen.state.head() + packet).checked_rem(length)?;
        self.time(seen.index * length + position)?.set(now);
        Some(())
    }

    /// Takes in the times of so many packets, which have been written, and unlocks the log.
    #[inline(always)]
    fn append(&self, seen: SeenLog, window: &Window, packets: u32, now: u64) -> Option<()> {
        let log = self.log(seen.index)?;
        let length = self.pool().length;
        let kept = if log.expires.get() > now { seen.state.filled() } else { 0 };
        let filled = (kept + packets).min(length);
        log.expires.set(now + window.nanoseconds);
        let share = (u64::from(filled) * FULL_WEIGHT).checked_div(window.count)?;
        log.weight.set(if window.is_dry == 0 { share.clamp(1, FULL_WEIGHT) } else { 0 });
        let head = (seen.state.head() + packets).checked_rem(length)?;
        log.state.set(seen.state.next(filled, head).0);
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
