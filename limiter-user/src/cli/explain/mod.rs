//! `explain`.

mod customer;
mod rules;

use std::io::{self, Write};

use anyhow::Result;
use clap::Args;

use super::{
    describe,
    text::{self, Report},
};
use crate::{
    attachment::{Attachment, PinRoot},
    policy::Side,
    reports::{AddressReport, Replies, address_of},
    stats::{Explanation, KnownEntry, Reading, RuleStatus},
};

#[derive(Args)]
pub struct Explain {
    #[arg(value_name = "IFACE")]
    interface: String,
    /// An address, or a customer's name
    #[arg(value_name = "ADDRESS|NAME")]
    subject: String,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Explain {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let attachment = Attachment::open(root, &self.interface)?;
        let address = address_of(&self.subject, attachment.state.policy())?;
        attachment.lasting_damage()?.iter().for_each(text::warn);
        AddressReport::of(&attachment, address)?.show(out, self.json)
    }
}

impl Report for AddressReport<'_> {
    fn print(&self, out: &mut dyn Write) -> Result<()> {
        customer::print(out, self)?;
        print_explanation(out, self)?;
        for ban in &self.idle_bans {
            writeln!(out, "{} is banned {}, which drops nothing here.", ban.source, ban.origin())?;
        }
        if let Some(replies) = self.replies {
            let fate = match replies {
                Replies::PassDenyLists => "pass all the same, unless it is banned by hand",
                Replies::PassRules => "pass ahead of every rule",
                Replies::PassBans => "are not banned",
                Replies::AreDropped => "are dropped too",
            };
            writeln!(out, "Its replies to this side's own connections {fate}.")?;
        }
        print_counts(out, self)?;
        if self.policy.dry_run {
            writeln!(out, "This is a dry run: what counts as dropped is let through.")?;
        }
        Ok(())
    }
}

fn print_explanation(out: &mut dyn Write, report: &AddressReport) -> io::Result<()> {
    let address = report.address;
    match &report.explanation {
        Explanation::Listed(listing) if listing.side == Side::Allow => {
            writeln!(out, "{address} always passes, because of {listing}.")
        }
        Explanation::Listed(listing) => {
            writeln!(out, "{address} is dropped, because of {listing}.")?;
            writeln!(out, "It passes again once the policy stops denying it.")
        }
        Explanation::Banned(ban) => {
            writeln!(
                out,
                "{address} is dropped, because {} is banned {}.",
                ban.source,
                ban.origin()
            )?;
            for other in &ban.also {
                let term = describe::ban_term(other);
                writeln!(out, "It is also banned {}. Time left: {term}.", other.origin())?;
            }
            match ban.time_left() {
                Some(left) => writeln!(out, "It passes again in {}.", text::duration(left)),
                None => writeln!(out, "It passes again once it is unbanned."),
            }
        }
        Explanation::PartlyBanned(bans, reached) => {
            for ban in bans {
                let source = ban.source;
                let origin = ban.origin();
                writeln!(
                    out,
                    "{address} loses some packets, because {source} is banned {origin}."
                )?;
                match ban.time_left() {
                    Some(left) => writeln!(out, "They pass again in {}.", text::duration(left))?,
                    None => writeln!(out, "They pass again once it is unbanned.")?,
                }
            }
            if reached.is_empty() {
                return Ok(());
            }
            writeln!(out, "For the rest of its packets:")?;
            rules::print(out, report)
        }
        Explanation::Rules(reached) => {
            rules::print(out, report)?;
            let leaves_some =
                |last: &RuleStatus| last.rule.dry_run || last.rule.looks_past_the_source();
            if reached.last().is_some_and(leaves_some) {
                writeln!(out, "  Its other traffic matches no rule, and passes.")?;
            }
            report.known.iter().try_for_each(|known| print_standing(out, known))
        }
    }
}

fn print_standing(out: &mut dyn Write, known: &[KnownEntry]) -> io::Result<()> {
    let Some(usual) = known.iter().map(|one| one.usual_packets_per_second).reduce(f64::max) else {
        return writeln!(
            out,
            "It is not a known source, so under a total known ones go before it."
        );
    };
    let ttls = known.iter().map(|one| one.ttl.to_string()).collect::<Vec<_>>().join(" and ");
    let usual = text::rate(usual, "pps");
    writeln!(out, "It is a known source at TTL {ttls}, and usually passes {usual}.")?;
    writeln!(
        out,
        "Under a total it goes first with about that much, and never with more than its limit."
    )
}

fn print_counts(out: &mut dyn Write, report: &AddressReport) -> io::Result<()> {
    if let Some(Reading { counts, collateral_packets, .. }) = report.lately.so_far {
        let [passed, dropped] = [counts.passed.packets, counts.dropped.packets].map(text::count);
        writeln!(out, "So far {passed} of its packets have passed and {dropped} were dropped.")?;
        if collateral_packets > 0 {
            let collateral = text::count(collateral_packets);
            writeln!(out, "Of those, {collateral} met a shared limit or were forged in its name.")?;
        }
    }
    if let Some(customer) = &report.customer {
        let usage = customer.usage;
        let [down, up] = [usage.down, usage.up].map(|counts| text::bytes(counts.passed.bytes));
        writeln!(out, "The customer has used {down} down and {up} up.")?;
    }
    Ok(())
}
