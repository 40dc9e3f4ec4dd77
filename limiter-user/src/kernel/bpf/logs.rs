//! The pinned logs of sliding windows. A pool of another size is another pair of maps.

use std::path::{Path, PathBuf};

use anyhow::Result;
use limiter_common::{
    layout::{
        key::KeyHash,
        log::{LOGS_IN_A_SET, LogSet, Pool},
        meter::Window,
        word::Word,
    },
    table::logs::{LogSlices, Logs, SeenLog},
};

use super::mapped::Mapped;

pub const SETS: (&str, &str) = ("LOG_SETS", "sets");
pub const TIMES: (&str, &str) = ("LOG_TIMES", "times");

pub fn pool_dir(dir: &Path, pool: Pool) -> PathBuf {
    dir.join(format!("logs-{}x{}", pool.sets, pool.length))
}

pub struct PinnedLogs {
    pool: Pool,
    maps: Option<(Mapped<LogSet>, Mapped<Word>)>,
}

impl PinnedLogs {
    pub fn open(dir: &Path, pool: Pool) -> Result<Self> {
        let dir = pool_dir(dir, pool);
        let maps = match pool.sets {
            0 => None,
            _ => Some((Mapped::open(&dir.join(SETS.1))?, Mapped::open(&dir.join(TIMES.1))?)),
        };
        Ok(Self { pool, maps })
    }

    pub fn slices(&self) -> LogSlices<'_> {
        let maps = self.maps.as_ref();
        maps.map_or_else(LogSlices::default, |(sets, times)| LogSlices {
            pool: self.pool,
            sets,
            times,
        })
    }

    /// Copies the logs that are still needed into this pool, which no program uses yet.
    pub fn take_over(&self, earlier: &Self, now: u64) {
        let from = earlier.slices();
        let to = self.slices();
        for index in 0..from.pool.sets * LOGS_IN_A_SET as u32 {
            copy(from, to, index, now);
        }
    }
}

fn copy(from: LogSlices, to: LogSlices, index: u32, now: u64) -> Option<()> {
    let old = from.log(index).filter(|log| log.expires.get() > now)?;
    let seen = SeenLog { index, state: old.state() };
    let hash = KeyHash(old.hash.get());
    let mut new = to.best_for(hash, 0, now)?;
    to.claim(&mut new, hash, now)?;
    let log = to.log(new.index)?;
    let unending = Window { count: 1, nanoseconds: u64::MAX / 2, ..Window::default() };
    for age in (1..=seen.state.filled().min(to.pool.length)).rev() {
        let target = SeenLog { state: log.state(), ..new };
        let time = from.accepted_at(seen, age)?;
        to.write_time(target, 0, time);
        to.append(target, &unending, 1, time);
    }
    log.expires.set(old.expires.get());
    log.weight.set(old.weight.get());
    Some(())
}
