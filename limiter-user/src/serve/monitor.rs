//! Samples each interface about once a second, whoever is or is not scraping.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::sync::watch;

use super::{flood_journal::FloodJournal, journal::Journal, recorder::Recorder, units};
use crate::{
    attachment::{Attachment, PinRoot, Protection},
    logging::Log,
    stats::{Flood, Sampler, SourceCounts, Tick},
};

const INTERVAL: Duration = Duration::from_secs(1);

/// Scans of very large tables are spaced out, to take at most one part in this many of a CPU.
const DUTY: u32 = 10;

pub struct Snapshot {
    pub tick: Tick,
    pub top: Vec<SourceCounts>,
}

/// By interface, with nothing for one that is not protected.
pub type Snapshots = BTreeMap<String, Option<Arc<Snapshot>>>;
pub type Board = watch::Receiver<Snapshots>;

#[derive(Default)]
struct Followed {
    sampler: Option<Sampler>,
    journal: Journal,
    floods: FloodJournal,
    recorder: Recorder,
    /// Why it is not protected, as last logged.
    complaint: Option<String>,
    was_attached: bool,
}

pub struct Monitor {
    root: PinRoot,
    /// With no interface named, each that has an enabled unit or was ever attached is followed.
    discovers: bool,
    top: usize,
    followed: BTreeMap<String, Followed>,
    log: Log,
    describe: fn(&Flood) -> String,
}

impl Monitor {
    pub fn new(
        root: PinRoot,
        names: &[String],
        top: usize,
        log: Log,
        describe: fn(&Flood) -> String,
    ) -> Self {
        let followed = names.iter().map(|name| (name.clone(), Followed::default())).collect();
        Self { root, discovers: names.is_empty(), top, followed, log, describe }
    }

    /// Fails at once if the pinned state cannot be read.
    pub fn start(mut self) -> Result<Board> {
        Attachment::names(&self.root)?;
        let (sender, board) = watch::channel(self.round());
        std::thread::spawn(move || {
            let mut took = Duration::ZERO;
            while !sender.is_closed() {
                std::thread::sleep(INTERVAL.max(took * DUTY) - took);
                let started = Instant::now();
                sender.send_replace(self.round());
                took = started.elapsed();
            }
        });
        Ok(board)
    }

    fn discover(&mut self) {
        let enabled = units::enabled_interfaces();
        self.followed.retain(|name, followed| followed.was_attached || enabled.contains(name));
        for name in enabled {
            self.followed.entry(name).or_default();
        }
        for name in Attachment::names(&self.root).unwrap_or_default() {
            self.followed.entry(name).or_default().was_attached = true;
        }
    }

    fn round(&mut self) -> Snapshots {
        if self.discovers {
            self.discover();
        }
        let log = self.log;
        let describe = self.describe;
        let snapshots = self.followed.iter_mut().map(|(name, followed)| {
            let shown = name.escape_debug();
            let tick = followed.sample(&self.root, name);
            let complaint = tick.as_ref().err().cloned();
            if complaint != followed.complaint {
                log(format_args!("{shown}: {}", complaint.as_deref().unwrap_or("protected again")));
                followed.complaint = complaint;
            }
            let snapshot = tick.ok().map(|tick| {
                for flood in followed.floods.news(&tick.floods, Instant::now()) {
                    log(format_args!("{shown}: {}", describe(flood)));
                }
                followed
                    .journal
                    .lines(&tick)
                    .iter()
                    .for_each(|line| log(format_args!("{shown}: {line}")));
                if let Some(trouble) = followed.recorder.note(&tick) {
                    log(format_args!("{shown}: {trouble}"));
                }
                let top = tick.sources.worst(self.top);
                Arc::new(Snapshot {
                    tick: Tick { sources: Default::default(), customers: Vec::new(), ..tick },
                    top,
                })
            });
            (name.clone(), snapshot)
        });
        snapshots.collect()
    }
}

impl Followed {
    fn sample(&mut self, root: &PinRoot, name: &str) -> Result<Tick, String> {
        let first_line = |error: anyhow::Error| format!("{error:#}").replace("\n ", ";");
        match Attachment::verified_protection(root, name).map_err(first_line)? {
            Protection::Protected(attachment) => {
                let attachment: Arc<_> = attachment.into();
                let sampler =
                    self.sampler.get_or_insert_with(|| Sampler::new(Arc::clone(&attachment)));
                sampler.sample(attachment).map_err(first_line)
            }
            Protection::Unprotected(problem) => {
                // It would keep the table's memory from being freed.
                self.sampler = None;
                Err(problem.cause)
            }
        }
    }
}
