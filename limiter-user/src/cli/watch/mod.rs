//! `watch`: a dashboard on a terminal, one line a tick in a pipe.

mod controls;
mod feed;
mod lines;
mod panels;
mod query;
mod terminal;
mod view;

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::Result;
use clap::Args;

use super::signals::until_stopped;
use crate::{attachment::PinRoot, problem::Problem};

const INTERVALS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_secs(3600);

#[derive(Args)]
pub struct Watch {
    #[arg(value_name = "IFACE")]
    interface: String,
    /// The time between updates
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Duration,
    /// Print one JSON object a tick
    #[arg(long)]
    json: bool,
    /// Print this many lines, then stop
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Also show a sample of the kernel program's drops
    #[arg(short, long)]
    verbose: bool,
}

fn interval(text: &str) -> Result<Duration, Problem> {
    let unit = if text.ends_with(|c: char| c.is_ascii_digit()) { "s" } else { "" };
    let duration = humantime::parse_duration(&format!("{text}{unit}")).ok();
    duration.filter(|duration| INTERVALS.contains(duration)).ok_or_else(|| {
        Problem::new(
            format!("{text:?} is not an interval from 10ms to 1h"),
            "write one such as 500ms or 2s",
        )
    })
}

impl Watch {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let ticks = feed::start(root.clone(), self.interface, self.interval, self.verbose)?;
        let is_screen = io::stdout().is_terminal() && !self.json && self.count.is_none();
        until_stopped(async {
            match is_screen {
                true => terminal::show(root, ticks).await,
                false => lines::print(out, ticks, self.json, self.count).await,
            }
        })
    }
}
