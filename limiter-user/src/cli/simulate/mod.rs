//! `simulate`: interactive on a terminal, or scripted with `--at`.

mod controls;
mod script;
mod view;

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, bail};
use clap::Args;
use limiter_common::layout::counters::Reason;

use self::{controls::Session, script::Request};
use super::{signals::until_stopped, text};
use crate::{
    policy::{Action, Limit, edit::MeterFlags},
    problem::Problem,
    simulate::Event,
    stats::FULL_PACKET,
};

#[derive(Args)]
pub struct Simulate {
    /// Send requests at these seconds, and print what happens; 1.5:700 is 700 bytes at 1.5 s
    #[arg(long, value_name = "TIMES", value_delimiter = ',', allow_hyphen_values = true)]
    at: Vec<Request>,
    /// Then show the bucket refilling until this second
    #[arg(long, value_name = "TIME", requires = "at", value_parser = script::time, allow_hyphen_values = true)]
    until: Option<Duration>,
    /// The size of a request that gives none, for a rate in bytes
    #[arg(long, value_name = "BYTES", default_value_t = FULL_PACKET, value_parser = script::size)]
    size: u32,
    /// Print one JSON object a line
    #[arg(long, requires = "at")]
    json: bool,
    /// Draw the graph in this file
    #[arg(long, value_name = "FILE", requires = "at")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    flags: MeterFlags,
}

impl Simulate {
    pub fn run(mut self, out: &mut dyn Write) -> Result<()> {
        if self.at.is_empty() && self.flags == MeterFlags::default() {
            self.flags.rate = Some("2/s".parse()?);
            self.flags.capacity = Some("5".parse()?);
            self.flags.cost = Some(2);
        }
        if self.flags.rate.is_none() {
            bail!(Problem::new("a simulation needs a rate", "add one, such as --rate 2/s").usage());
        }
        if !self.at.is_empty() {
            return script::print(out, &self);
        }
        let session = Session::new(self.flags, self.size)?;
        if !io::stdout().is_terminal() {
            bail!(
                Problem::new(
                    "there is no terminal to simulate on",
                    "give the times of the requests, as in --at 0,0,0,1"
                )
                .usage()
            );
        }
        until_stopped(session.show(view::draw))
    }
}

/// The colour under a three-colour meter, where the action tells it.
fn colour(event: &Event, limit: &Limit) -> Option<&'static str> {
    let (_, reason) = event.outcome.filter(|_| limit.has_three_colours())?;
    let only_one_with = |action| {
        let mut colours = limit
            .actions()
            .into_iter()
            .zip(["green", "yellow", "red"])
            .filter(|(other, _)| *other == action);
        colours.next().filter(|_| colours.next().is_none()).map(|(_, name)| name)
    };
    match reason {
        Reason::WithinLimit | Reason::GreenDscp => Some("green"),
        Reason::YellowPassed | Reason::YellowDscp => Some("yellow"),
        Reason::ExcessPassed | Reason::ExcessDscp => Some("red"),
        Reason::Ecn => only_one_with(Action::Ecn),
        _ => only_one_with(Action::Drop),
    }
}

fn in_words(event: &Event, limit: &Limit) -> String {
    let Some(accepted) = event.accepted() else {
        return if event.tokens >= limit.capacity() as f64 { "idle, at the cap" } else { "idle" }
            .into();
    };
    if let Some(delay) = event.delay {
        return format!("delayed by {}", text::duration(delay));
    }
    let remark = event.outcome.and_then(|(_, reason)| match reason {
        Reason::GreenDscp | Reason::YellowDscp | Reason::ExcessDscp => Some("DSCP set"),
        Reason::Ecn => Some("ECN mark"),
        Reason::ExcessPassed if !limit.has_three_colours() => Some("over the limit"),
        _ => None,
    });
    let words = [Some(if accepted { "accepted" } else { "refused" }), colour(event, limit), remark];
    words.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// With up to three decimals, rounded down so that a bucket never seems to hold more than it does.
fn short(number: f64) -> String {
    ((number * 1e3 + 1e-6).floor() / 1e3 + 0.0).to_string()
}
