//! The floods that are on record for an interface.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Serialize;

use crate::{
    attachment::{Attachment, PinRoot},
    problem::Problem,
    saved::{DEFAULT_RECORDS_DIR, StateDir},
    stats::FloodRecord,
};

#[derive(Serialize)]
pub struct FloodsReport<'a> {
    pub interface: &'a str,
    /// The oldest first.
    pub floods: Vec<FloodRecord>,
    /// The ids of those that could not be read.
    #[serde(skip)]
    pub damaged: Vec<u64>,
    #[serde(skip)]
    pub dir: PathBuf,
    /// The one that was asked for, if not all.
    #[serde(skip)]
    pub id: Option<u64>,
}

impl<'a> FloodsReport<'a> {
    pub fn of(
        root: &PinRoot,
        interface: &'a str,
        state_dir: Option<&Path>,
        id: Option<u64>,
    ) -> Result<Self> {
        let dir = records_dir(root, interface, state_dir)?;
        let mut report =
            Self { interface, floods: Vec::new(), damaged: Vec::new(), dir: dir.path.clone(), id };
        report.read(&dir).with_context(|| {
            Problem::new(format!("cannot read the floods in {:?}", dir.path), "run this with sudo")
        })?;
        Ok(report)
    }

    fn read(&mut self, dir: &StateDir) -> Result<()> {
        let wanted = self.id;
        for id in dir.flood_ids()?.into_iter().filter(|id| wanted.is_none_or(|only| only == *id)) {
            let Some(mut record) = dir.read_flood::<FloodRecord>(id)? else {
                self.damaged.push(id);
                continue;
            };
            record.end_if_abandoned();
            record.capture = record.capture.take().filter(|path| path.exists());
            self.floods.push(record);
        }
        Ok(())
    }
}

fn records_dir(root: &PinRoot, interface: &str, state_dir: Option<&Path>) -> Result<StateDir> {
    if interface.contains('/') || interface.starts_with('.') {
        let cause = format!("{interface:?} is not the name of an interface");
        bail!(Problem::new(cause, "name one such as eth0").usage());
    }
    if state_dir.is_none()
        && let Ok(attachment) = Attachment::open(root, interface)
    {
        return attachment.state.usage_dir();
    }
    Ok(StateDir::new(state_dir.unwrap_or(Path::new(DEFAULT_RECORDS_DIR)), interface)?)
}
