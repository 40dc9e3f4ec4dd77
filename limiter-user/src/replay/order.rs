//! Puts the records of several interfaces back in order of time.
//!
//! dumpcap writes a batch from each interface in turn, some 250 ms at a time.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use anyhow::Result;

use super::reader::Record;

const LONGEST_WAIT: Duration = Duration::from_secs(1);
const MOST_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Sorter {
    /// By time, and then by place in the file.
    waiting: BTreeMap<(Duration, u64), Record<'static>>,
    bytes: usize,
    taken: u64,
    latest: Duration,
}

impl Sorter {
    /// Gives `visit` the records that have waited long enough.
    pub fn take(
        &mut self,
        record: Record,
        visit: &mut impl FnMut(&Record) -> Result<()>,
    ) -> Result<()> {
        if record.interface.is_none() {
            self.flush(visit)?;
            return visit(&record);
        }
        let time = record.time.unwrap_or(self.latest);
        self.latest = self.latest.max(time);
        self.taken += 1;
        self.bytes += footprint(&record);
        let record = Record { data: Cow::Owned(record.data.into_owned()), ..record };
        self.waiting.insert((time, self.taken), record);
        while let Some(first) = self.waiting.first_entry()
            && (self.bytes > MOST_BYTES || self.latest - first.key().0 > LONGEST_WAIT)
        {
            self.bytes -= footprint(first.get());
            visit(&first.remove())?;
        }
        Ok(())
    }

    pub fn flush(&mut self, visit: &mut impl FnMut(&Record) -> Result<()>) -> Result<()> {
        while let Some((_, record)) = self.waiting.pop_first() {
            visit(&record)?;
        }
        self.bytes = 0;
        Ok(())
    }
}

/// The tree's nodes are half full.
fn footprint(record: &Record) -> usize {
    record.data.len() + 2 * size_of::<((Duration, u64), Record)>()
}
