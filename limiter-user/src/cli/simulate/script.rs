//! A run that is given on the command line, and printed.

use std::{io::Write, str::FromStr, time::Duration};

use anyhow::{Result, bail};
use serde::Serialize;

use super::{Simulate, colour, in_words, short};
use crate::{
    cli::text,
    problem::Problem,
    simulate::{self, Memory, Run, SIZES},
    stats::reason_text,
};

const LATEST: Duration = Duration::from_secs(100 * 365 * 86_400);

/// The refill is shown each second, unless that takes more rows than this.
const MOST_IDLE_ROWS: u64 = 30;

#[derive(Clone)]
pub struct Request {
    time: Duration,
    size: Option<u32>,
}

impl FromStr for Request {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let (at, bytes) =
            text.split_once(':').map_or((text, None), |(at, bytes)| (at, Some(bytes)));
        Ok(Self { time: time(at)?, size: bytes.map(size).transpose()? })
    }
}

pub fn time(text: &str) -> Result<Duration, Problem> {
    let time = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    time.filter(|time| *time <= LATEST).ok_or_else(|| {
        Problem::new(
            format!("{text:?} is not a time from 0 to 100 years"),
            "write seconds such as 1.5, or a time such as 250ms",
        )
    })
}

pub fn size(text: &str) -> Result<u32, Problem> {
    text.trim().parse().ok().filter(|size| SIZES.contains(size)).ok_or_else(|| {
        Problem::new(
            format!("{text:?} is not the size of a packet"),
            format!("write bytes, from {} to {}", SIZES.start(), SIZES.end()),
        )
    })
}

#[derive(Serialize)]
struct Line {
    time: f64,
    accepted: Option<bool>,
    tokens: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    colour: Option<&'static str>,
    /// Given only where there is more to a limit than passing and dropping.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay: Option<f64>,
}

pub fn print(out: &mut dyn Write, command: &Simulate) -> Result<()> {
    let run = perform(command)?;
    if run.limit.manages_its_queue() {
        text::note(
            "the requests are one flow with ECN, so none goes ahead, and a standing queue's marks are not shown",
        );
    }
    if let Some(path) = &command.svg {
        std::fs::write(path, simulate::svg(&run)?).map_err(|error| {
            Problem::new(
                format!("cannot write {path:?}: {error}"),
                "choose another place for --svg",
            )
        })?;
    }
    let limit = &run.limit;
    if command.json {
        return run.events.iter().try_for_each(|event| {
            let reason = event
                .outcome
                .filter(|_| !limit.only_drops())
                .map(|(_, reason)| reason_text(reason).0);
            let time = event.time.as_secs_f64();
            let tokens = event.tokens;
            text::json(
                out,
                &Line {
                    time,
                    accepted: event.accepted(),
                    tokens,
                    colour: colour(event, limit),
                    reason,
                    delay: event.delay.map(|delay| delay.as_secs_f64()),
                },
            )
        });
    }
    writeln!(out, "{limit}\n")?;
    let rows = run.events.iter().map(|event| {
        [event.time.as_secs_f64().to_string(), in_words(event, limit), short(event.tokens)]
    });
    text::table(out, ["TIME", "EVENT", "BALANCE"], rows)?;
    Ok(writeln!(out, "\n{} accepted, {} refused", run.accepted, run.refused)?)
}

fn perform(command: &Simulate) -> Result<Run> {
    let times: Vec<_> =
        command.at.iter().map(|request| request.time).chain(command.until).collect();
    if let Some([earlier, later]) = times.array_windows().find(|[earlier, later]| later < earlier) {
        let cause = format!("time goes backwards, from {earlier:?} to {later:?}");
        bail!(
            Problem::new(cause, "give --at in rising order, and --until no earlier than its end")
                .usage()
        );
    }
    let mut run =
        Run::new(command.flags.policy()?, Memory { events: usize::MAX, changes: usize::MAX });
    for request in &command.at {
        run.advance_to(request.time);
        run.request(request.size.unwrap_or(command.size));
    }
    let until = command.until.unwrap_or(run.now);
    let step = (until - run.now).as_secs().div_ceil(MOST_IDLE_ROWS).max(1);
    while run.now < until {
        run.advance_to(until.min(Duration::from_secs((run.now.as_secs() / step + 1) * step)));
        run.note_idle();
    }
    Ok(run)
}
