//! `status`.

use std::{
    fmt::Display,
    io::{self, BufWriter, IsTerminal, Write},
    time::Duration,
};

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::{coverage, describe, flood, text};
use crate::{
    attachment::{Attachment, PinRoot, Protection},
    policy::Policy,
    reports::{Running, StatusReport},
    stats::Flood,
};

const COLUMNS: usize = 80;

/// Of 24, with room for the command and the next prompt.
const ROWS: usize = 22;

/// The start of a field's value.
const INDENT: usize = 11;

#[derive(Args)]
pub struct Status {
    /// [default: every interface that limiter is attached to]
    #[arg(value_name = "IFACE")]
    interface: Option<String>,
    /// Also show the policy, the table and the memory
    #[arg(short, long, conflicts_with_all = ["json", "config"])]
    verbose: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print the policy in force, as a file that applies again
    #[arg(long, requires = "interface", conflicts_with = "json")]
    config: bool,
    /// With --config: name the files of lists, in place of printing their entries
    #[arg(long, requires = "config")]
    name_files: bool,
}

impl Status {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let Some(name) = &self.interface else { return self.list(root, out) };
        let protection = Attachment::verified_protection(root, name)?;
        // The exit status has to tell the truth even if nobody reads the output.
        let printed = match &protection {
            Protection::Protected(attachment) if self.config => {
                self.print_config(out, attachment.state.policy())
            }
            Protection::Unprotected(_) if !self.json => Ok(()),
            _ => self.show(out, &StatusReport::of(name, &protection)),
        };
        match protection {
            Protection::Protected(_) => printed,
            Protection::Unprotected(problem) => Err(problem.into()),
        }
    }

    fn print_config(&self, out: &mut dyn Write, policy: &Policy) -> Result<()> {
        let mut buffered = BufWriter::new(out);
        match self.name_files {
            true => policy.export_naming_files(&mut buffered)?,
            false => policy.export(&mut buffered)?,
        }
        buffered.flush()?;
        if !self.name_files && policy.lists().any(|list| list.rows.is_none()) {
            text::note("this writes out the entries of lists; --name-files names their files");
        }
        Ok(())
    }

    fn list(&self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let names = Attachment::names(root)?;
        let each = names.iter().map(|name| Attachment::verified_protection(root, name));
        let protections = each.collect::<Result<Vec<_>>>()?;
        let each = names.iter().zip(&protections);
        let reports: Vec<_> =
            each.map(|(name, protection)| StatusReport::of(name, protection)).collect();
        if self.json {
            return text::json(out, &json!({ "interfaces": reports }));
        }
        if reports.is_empty() {
            writeln!(out, "limiter is not attached to any interface.")?;
        }
        reports.iter().try_for_each(|report| self.show(out, report))
    }

    fn show(&self, out: &mut dyn Write, report: &StatusReport) -> Result<()> {
        if self.json {
            return text::json(out, report);
        }
        let name = report.interface.escape_debug();
        let Some(running) = &report.running else {
            return Ok(writeln!(
                out,
                "{name} is not protected: `limiter status {name}` says why."
            )?);
        };
        let mut above = Vec::new();
        print_health(&mut above, running)?;
        let mut below = Vec::new();
        print_traffic(&mut below, running)?;
        print_policy(&mut below, running, self.verbose)?;
        match self.verbose {
            true => print_tables(&mut below, running)?,
            false => writeln!(
                below,
                "For the whole policy and the memory: limiter status {name} --verbose"
            )?,
        }
        let spare_rows = ROWS.saturating_sub(rows_of(&above) + rows_of(&below));
        out.write_all(&above)?;
        print_floods(out, &running.floods, if self.verbose { usize::MAX } else { spare_rows })?;
        Ok(out.write_all(&below)?)
    }
}

fn print_health(out: &mut dyn Write, running: &Running) -> Result<()> {
    let Attachment { interface, mode, state } = running.attachment;
    let seconds = state.manifest.attached_at.elapsed().unwrap_or_default().as_secs();
    let age = text::duration(Duration::from_secs(seconds));
    let condition = if state.policy().dry_run { "in a dry run" } else { "protected" };
    writeln!(out, "{interface} is {condition}, in {mode} mode. It was attached {age} ago.")?;
    for warning in &running.warnings {
        wrapped_field(out, "warning", &warning.cause)?;
        wrapped_field(out, "", &warning.remedy)?;
    }
    if let Some(lines) = describe::trial(running.attachment) {
        text::field_lines(out, "on trial", lines)?;
    }
    if let Some(report) = running.cluster {
        text::field(out, "cluster", describe::cluster(report))?;
    }
    Ok(())
}

/// Those that nothing holds come first. As many are given in full as `rows` has room for.
fn print_floods(out: &mut dyn Write, floods: &[Flood], rows: usize) -> Result<()> {
    let mut floods: Vec<_> = floods.iter().collect();
    floods.sort_by_key(|flood| flood.remedy.is_none());
    if floods.is_empty() {
        text::field(out, "flood", "none")?;
    }
    let mut used = 0;
    let mut is_in_full = true;
    for (index, flood) in floods.iter().enumerate() {
        let lines = flood::lines(flood);
        let later = floods.len() - index - 1;
        is_in_full &= index == 0 || used + lines.len() + later <= rows;
        if is_in_full {
            text::field_lines(out, "flood", &lines)?;
            used += lines.len();
        } else if later == 0 || used + 1 < rows {
            text::field(out, "", flood::headline(flood))?;
            used += 1;
        } else {
            return Ok(text::field(
                out,
                "",
                format!("and {} more, which --verbose lists", later + 1),
            )?);
        }
    }
    Ok(())
}

fn rows_of(text: &[u8]) -> usize {
    text.split_inclusive(|byte| *byte == b'\n').map(|line| (line.len() - 1).div_ceil(COLUMNS)).sum()
}

/// In a pipe it stays one line, for grep.
fn wrapped_field(out: &mut dyn Write, name: &str, value: impl Display) -> io::Result<()> {
    let value = value.to_string();
    if !io::stdout().is_terminal() {
        return text::field(out, name, value);
    }
    let options = textwrap::Options::new(COLUMNS - INDENT)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    text::field_lines(out, name, textwrap::wrap(&value, options))
}

fn print_traffic(out: &mut dyn Write, Running { traffic, table, .. }: &Running) -> Result<()> {
    let [passed, dropped] =
        [traffic.counts.passed, traffic.counts.dropped].map(|sum| text::count(sum.packets));
    text::field(out, "packets", format!("{passed} passed, {dropped} dropped"))?;
    for rule in traffic.rules.iter().filter(|rule| rule.dry_run) {
        let name = rule.direction.label(&rule.name);
        let dropped = text::count(rule.counts.dropped.packets);
        let seen = text::count_of(rule.counts.packets(), "packet");
        text::field(
            out,
            "dry run",
            format!("the rule {name} would have dropped {dropped} of {seen}"),
        )?;
    }
    let [used, slots, forgotten] =
        [table.used.into(), table.slots.into(), table.forgotten_early].map(text::count);
    Ok(text::field(
        out,
        "sources",
        format!("{used} of {slots} slots in use, {forgotten} forgotten early"),
    )?)
}

fn print_policy(out: &mut dyn Write, running: &Running, is_verbose: bool) -> Result<()> {
    let policy = running.attachment.state.policy();
    if is_verbose {
        describe::policy(out, policy)?;
        coverage::print_the_rest(out, policy)?;
    } else {
        text::field(out, "policy", describe::outline(policy))?;
    }
    if let Some(path) = running.policy_file {
        text::field(out, "file", format!("{path:?}"))?;
        if running.changed_by_set {
            text::field(
                out,
                "",
                "changed since by `set` or `mitigate`, until `apply` or a restart",
            )?;
        }
    }
    Ok(())
}

fn print_tables(out: &mut dyn Write, running: &Running) -> Result<()> {
    let state = &running.attachment.state;
    let table = &running.table;
    if let parts @ [_, ..] = &state.saved_parts()?[..] {
        let dir = state.usage_dir()?;
        text::field(out, "saved", format!("{}, in {:?}", text::series(parts), dir.path))?;
    }
    describe::print_memory(out, state)?;
    if let Some(connections) = &running.connections {
        let accepted =
            connections.accepted.map(|count| format!(", and {} accepted", text::count(count)));
        let opened = text::count_of(connections.opened, "connection");
        text::field(
            out,
            "open",
            format!("{opened} from this side{}", accepted.unwrap_or_default()),
        )?;
    }
    if table.bypassed > 0 {
        let bypassed = text::count(table.bypassed);
        text::field(
            out,
            "bypassed",
            format!("{bypassed} packets passed without being counted by source"),
        )?;
    }
    let arriving = match table.remembers_for_seconds {
        Some(seconds) => format!(
            "{}, so a first packet is remembered for about {seconds:.2} s",
            text::rate(table.newcomers_per_second, "sources/s")
        ),
        None => "no new sources now, so none is being forgotten".into(),
    };
    Ok(text::field(out, "arriving", arriving)?)
}
