//! Writes a whole policy that a capture fits, with a comment on where each number came from.

use std::{fmt::Write, io::Read, path::Path};

use anyhow::Result;

use super::{
    Capture, Summary,
    demand::Demand,
    ladder::Ladder,
    services::{Service, services},
    survey::survey,
};
use crate::{
    figures::{count, count_of},
    policy::{Policy, PolicyFile},
};

/// Each limit is this many times what the capture needed.
const HEADROOM: u64 = 2;

/// In packets a second. A quiet hour says little about a service's next client.
const LEAST_RATE: u64 = 100;

/// The same for the rules that an operator's own SSH session may meet.
const LEAST_RATE_FOR_SSH: u64 = 1000;

const SSH: Service = Service { port: 22, is_tcp: true };

/// What one limit needed to refuse nothing.
#[derive(Clone, Copy, Default)]
struct Need {
    buckets: usize,
    rate: u64,
    burst: u64,
}

impl Need {
    fn of(demand: &Demand) -> Self {
        let Some(fit) = demand.fits().next() else { return Self::default() };
        Self { buckets: demand.buckets(), rate: fit.rate, burst: fit.capacity }
    }

    fn in_words(self) -> String {
        format!("fitted {}, in bursts of up to {}", spelled(self.rate), count(self.burst))
    }

    /// The rate, and the words for how it came about.
    fn with_headroom(self, least: u64, why_least: &str) -> (u64, String) {
        match HEADROOM * self.rate {
            rate if rate >= least => (rate, format!("This is {HEADROOM} times that rate")),
            _ => (least, format!("This is {why_least}")),
        }
    }
}

/// `open` gives the capture afresh for each pass. `flags` has the settings of the command line.
pub fn draft_policy<R: Read>(
    mut open: impl FnMut() -> Result<Capture<R>>,
    flags: &Policy,
    max_sources: u32,
) -> Result<(String, Summary)> {
    let services = services(open()?)?;
    let unsized_text = write(flags, &services, &vec![Need::default(); services.len() + 2])?;
    let survey = survey(open()?, &parse(unsized_text)?, max_sources)?;
    let needs: Vec<_> = survey.limits.iter().map(|limit| Need::of(&limit.demand)).collect();
    let text = write(flags, &services, &needs)?;
    let replayed = super::replay(open()?, parse(text.clone())?, max_sources, 0)?;
    let heading = heading(&survey.capture, replayed.report.counts.dropped.packets);
    Ok((heading + &text, survey.capture))
}

fn parse(text: String) -> Result<Policy> {
    Ok(PolicyFile::parse(Path::new("the suggested policy"), text)?.policy)
}

fn heading(capture: &Summary, dropped: u64) -> String {
    let packets = count_of(capture.packets, "packet");
    let seconds = capture.duration.as_secs_f64();
    let lost = match dropped {
        0 => "nothing".into(),
        _ => format!("{}: `limiter replay` says why", count_of(dropped, "packet")),
    };
    format!(
        "# Suggested from a capture of {packets} over {seconds:.1} s.\n\
         # Replayed under this policy, it loses {lost}.\n\
         # Each rate has a headroom of {HEADROOM} times or more. Each bucket holds a second of it.\n\n"
    )
}

/// `needs` are of each service, of everything else, and of the total.
fn write(flags: &Policy, services: &[Service], needs: &[Need]) -> Result<String> {
    let mut rules = String::new();
    let mut highest_rate = 0;
    for (service, need) in services.iter().map(Some).chain([None]).zip(needs) {
        highest_rate = highest_rate.max(write_rule(&mut rules, service, *need)?);
    }
    let total = needs.last().copied().unwrap_or_default();
    let (rate, reason) = total.with_headroom(
        HEADROOM * highest_rate,
        "twice the highest rate below, so that no one source can take it all",
    );
    let mut text = settings(flags)?;
    writeln!(text, "\n# All traffic together {}.\n# {reason}.", total.in_words())?;
    writeln!(text, "# Raise it to what the server can bear. In a flood, known clients go first.")?;
    writeln!(text, "[[limit]]\nper = \"all\"\nrate = \"{}\"", spelled(rate))?;
    Ok(text + &rules)
}

fn settings(flags: &Policy) -> Result<String> {
    let mut text = String::from(
        "# This host's own downloads are not limited, and have set no number here.\n\
# A capture cannot tell short UDP answers to it, so those count under everything-else.\n",
    );
    writeln!(text, "allow_replies = true")?;
    if !flags.allow.is_empty() {
        writeln!(text, "allow = {}", toml::Value::try_from(&flags.allow)?)?;
    }
    let usual: Policy = Policy::default();
    if (flags.ipv4_prefix, flags.ipv6_prefix) != (usual.ipv4_prefix, usual.ipv6_prefix) {
        writeln!(text, "ipv4_prefix = {}\nipv6_prefix = {}", flags.ipv4_prefix, flags.ipv6_prefix)?;
    }
    Ok(text)
}

/// With no service, it is the rule for everything else. Gives its rate.
fn write_rule(text: &mut String, service: Option<&Service>, need: Need) -> Result<u64> {
    let (rate, reason) = match service.is_none_or(|service| *service == SSH) {
        true => need.with_headroom(LEAST_RATE_FOR_SSH, "enough for your own SSH session"),
        false => need.with_headroom(LEAST_RATE, "the least that is suggested for a service"),
    };
    match need.buckets {
        0 => writeln!(text, "\n# No such packet was counted.")?,
        1 => writeln!(text, "\n# Its only source {}.", need.in_words())?,
        sources => writeln!(
            text,
            "\n# The busiest of {} sources {}.",
            count(sources as u64),
            need.in_words()
        )?,
    }
    writeln!(text, "# {reason}.\n[[rule]]")?;
    match service {
        Some(service @ Service { port, .. }) => {
            let protocol = service.protocol();
            writeln!(
                text,
                "name = \"{protocol}-{port}\"\nprotocol = \"{protocol}\"\nport = {port}"
            )?;
        }
        None => writeln!(text, "name = \"everything-else\"")?,
    }
    writeln!(text, "limit = [{{ rate = \"{}\" }}]", spelled(rate))?;
    Ok(rate)
}

fn spelled(packets_per_second: u64) -> String {
    Ladder::PacketsASecond.spelled(packets_per_second)
}
