//! `explain`.

use std::{
    io::{self, Write},
    net::IpAddr,
    time::Duration,
};

use anyhow::Result;
use clap::Args;

use super::{describe, text};
use crate::{
    kernel::{Attachment, PinRoot, State, now},
    policy::{Side, Unit},
    stats::{Explanation, FULL_PACKET, RuleStatus, Sources},
};

const SAMPLE: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Explain {
    #[arg(value_name = "IFACE")]
    interface: String,
    address: IpAddr,
}

impl Explain {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        print(out, &Attachment::open(root, &self.interface)?.state, self.address.to_canonical())
    }
}

pub fn print(out: &mut dyn Write, state: &State, address: IpAddr) -> Result<()> {
    // A flooder's bucket holds a few tokens at many instants, so one look would not give it away.
    let counts = || Sources::of(state).merged().counts_of(address.into());
    let before = counts().unwrap_or_default();
    std::thread::sleep(SAMPLE);
    let counts = counts();
    let is_dropping = counts.is_some_and(|counts| counts.since(before).dropped.packets > 0);

    let explanation = Explanation::of(state, address, now())?;
    let replies = state.policy().allow_replies.then(|| on_replies(&explanation)).flatten();
    match explanation {
        Explanation::Listed(listing) if listing.side == Side::Allow => {
            writeln!(out, "{address} always passes, because of {listing}.")?;
        }
        Explanation::Listed(listing) => {
            writeln!(
                out,
                "{address} is dropped, because of {listing}.\nIt passes again once the policy stops denying it."
            )?;
        }
        Explanation::Banned(ban) => {
            writeln!(
                out,
                "{address} is dropped, because {} is banned {}.",
                ban.source,
                ban.origin()
            )?;
            match ban.time_left() {
                Some(left) => writeln!(out, "It passes again in {}.", text::duration(left))?,
                None => writeln!(out, "It passes again once it is unbanned.")?,
            }
        }
        Explanation::Rules(rules) => print_rules(out, address, &rules, is_dropping)?,
    }
    if let Some(fate) = replies {
        writeln!(out, "Its replies to this host's own connections {fate}.")?;
    }
    if let Some(counts) = counts {
        let (passed, dropped) =
            (text::count(counts.passed.packets), text::count(counts.dropped.packets));
        writeln!(out, "So far {passed} of its packets have passed and {dropped} were dropped.")?;
    }
    if state.policy().dry_run {
        writeln!(out, "This is a dry run: what counts as dropped is let through.")?;
    }
    Ok(())
}

/// What becomes of the address's replies, in a policy that allows replies.
fn on_replies(explanation: &Explanation) -> Option<&'static str> {
    match explanation {
        Explanation::Listed(listing) if listing.side == Side::Allow => None,
        Explanation::Listed(_) => Some("pass all the same, unless it is banned too"),
        Explanation::Banned(_) => Some("are dropped too"),
        Explanation::Rules(_) => Some("pass ahead of every rule"),
    }
}

fn print_rules(
    out: &mut dyn Write,
    address: IpAddr,
    rules: &[RuleStatus],
    is_dropping: bool,
) -> io::Result<()> {
    let tightest = rules.iter().min_by(|a, b| a.fullness().total_cmp(&b.fullness()));
    match tightest.filter(|status| is_dropping || !status.wait().is_zero()) {
        Some(status) => writeln!(
            out,
            "{address} is over a limit of the rule {}.",
            status.direction.label(&status.rule.name)
        )?,
        None if rules.is_empty() => {
            return writeln!(out, "{address} passes, as no rule matches it.");
        }
        None => writeln!(out, "{address} is within its limits.")?,
    }
    for status in rules {
        writeln!(
            out,
            "  {}: {}",
            status.direction.label(&describe::rule_name(status.rule)),
            status.rule.conditions()
        )?;
        for bucket in &status.buckets {
            let unit = if bucket.quota.rate.unit == Unit::Bytes { "bytes" } else { "tokens" };
            let owner = bucket.shared_by.map_or("all sources".into(), |prefix| prefix.to_string());
            // Rounded down, so that a bucket just short of a packet does not seem to hold one.
            let balance = (bucket.balance * 100.0).floor() / 100.0;
            let yellow = if bucket.is_outer { ", green or yellow" } else { "" };
            writeln!(
                out,
                "    {} for {owner}{yellow}: {balance} of {} {unit} left",
                bucket.quota.rate, bucket.quota.capacity
            )?;
        }
        let in_bytes = status.buckets.iter().any(|bucket| bucket.quota.rate.unit == Unit::Bytes);
        let packet =
            if in_bytes { format!("a packet of {FULL_PACKET} bytes") } else { "a packet".into() };
        match status.wait() {
            wait if wait.is_zero() => writeln!(out, "    {packet} passes now")?,
            wait => writeln!(out, "    {packet} passes again in {}", text::duration(wait))?,
        }
    }
    if rules.last().is_some_and(|last| last.rule.looks_past_the_source()) {
        writeln!(out, "  Its other traffic matches no rule, and passes.")?;
    }
    Ok(())
}
