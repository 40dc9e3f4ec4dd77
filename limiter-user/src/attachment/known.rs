//! Sizes the memory of known sources, and keeps them across a restart.

use anyhow::Result;
use limiter_common::sharing::{history::History, known::Entry, usage::Usage};

use super::State;
use crate::{
    kernel::{
        Interface,
        bpf::{clock, known::rebuild_filter, sharing},
        device::driver,
    },
    plan::FloodMemory,
    saved::{KnownSource, SavedKnown, StateDir},
};

const SECOND: u64 = 1_000_000_000;

/// For a device that does not say how fast it is.
const MEGABITS_FOR_A_CPU: u64 = 1000;

pub(super) fn flood_memory_for(interface: &Interface, max_sources: u32) -> FloodMemory {
    let cpus = std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u64);
    let megabits = driver::megabits(interface).unwrap_or(cpus * MEGABITS_FOR_A_CPU);
    let host = rustix::system::sysinfo();
    FloodMemory::for_link(max_sources, megabits, host.totalram * u64::from(host.mem_unit))
}

impl State {
    /// They stay, once a policy has had a use for them.
    pub fn has_recent_sources(&self) -> bool {
        sharing::has_recent_sources(&self.dir)
    }

    /// Those that have come with a surge are left out. Unless it `is_last`, a large file may rest.
    pub(super) fn save_known(&self, dir: &StateDir, is_last: bool) -> Result<()> {
        let view = self.view();
        let now = clock::now();
        let Some(known) = view.known else { return Ok(()) };
        let crowd = view.survey.map(|survey| &survey.state.crowd);
        let entries = known.lines.iter().flat_map(|line| &line.0);
        let sources = (0..).zip(entries).filter_map(|(slot, word): (u32, _)| {
            let entry = Some(Entry(word.get())).filter(|entry| entry.is_known())?;
            let line = known.histories.get(slot as usize / 8);
            let history = History(line.map_or(0, |line| line.0[slot as usize % 8].get()));
            crowd.is_none_or(|crowd| !crowd.includes(history, now)).then_some(())?;
            Some(KnownSource {
                slot,
                entry: entry.with_usage(Usage(0)).0,
                history: history.known_since(0).0,
                idle_seconds: entry.usage().idle_for(now) / SECOND,
                age_seconds: history.age(now) / SECOND,
            })
        });
        let environment = view.environment;
        let secret = environment.secret;
        let lines = environment.flood_memory.known_lines;
        Ok(dir.write_known(&SavedKnown { secret, lines, sources: sources.collect() }, is_last)?)
    }

    /// Before any packet, in an attachment that has been given their secret and their lines.
    pub(super) fn restore_known(&self, saved: &SavedKnown) -> Result<()> {
        let Some(known) = self.view().known else { return Ok(()) };
        let ago = |seconds: u64| clock::now().wrapping_sub(seconds.wrapping_mul(SECOND));
        for source in &saved.sources {
            let line = source.slot as usize / 8;
            let place = source.slot as usize % 8;
            let Some((entries, histories)) = known.lines.get(line).zip(known.histories.get(line))
            else {
                continue;
            };
            let seen = Usage::none_at(ago(source.idle_seconds));
            entries.0[place].set(Entry(source.entry).with_usage(seen).0);
            histories.0[place].set(History(source.history).known_since(ago(source.age_seconds)).0);
        }
        rebuild_filter(&self.dir)
    }
}
