//! `status`.

use std::{
    io::{BufWriter, Write},
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::{coverage, describe, flood, policy_json, text};
use crate::{
    attachment::{Attachment, PinRoot, Protection},
    kernel::now,
    policy::Policy,
    stats::{
        ClusterReport, ConnectionReport, Flood, FloodTracker, Merged, Pressure, Report, Sources,
        Totals,
    },
};

/// How long newcomers are counted, to say how long the table remembers one.
const SAMPLE: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Status {
    /// [default: every interface that limiter is attached to]
    #[arg(value_name = "IFACE")]
    interface: Option<String>,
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
            _ if self.json => text::json(out, &as_json(name, &protection)),
            Protection::Protected(attachment) if self.config => {
                self.print_config(out, attachment.state.policy())
            }
            Protection::Protected(attachment) => print(out, attachment),
            Protection::Unprotected(_) => Ok(()),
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
        let mut objects = Vec::new();
        for name in &names {
            match Attachment::verified_protection(root, name)? {
                protection if self.json => objects.push(as_json(name, &protection)),
                Protection::Protected(attachment) => print(out, &attachment)?,
                Protection::Unprotected(_) => writeln!(
                    out,
                    "{0} is not protected: `limiter status {0}` says why.",
                    name.escape_debug()
                )?,
            }
        }
        if self.json {
            text::json(out, &json!({ "interfaces": objects }))?;
        } else if names.is_empty() {
            writeln!(out, "limiter is not attached to any interface.")?;
        }
        Ok(())
    }
}

fn sample(Attachment { interface, state, .. }: &Attachment) -> (Totals, Pressure, Vec<Flood>) {
    let tracker = FloodTracker::new(state.view(), &interface.name, now());
    let (started, before) = (Instant::now(), Totals::read(&state.cpus));
    let used = Sources::of(state).slots_used;
    std::thread::sleep(SAMPLE.saturating_sub(started.elapsed()));
    let totals = Totals::read(&state.cpus);
    let pressure = Pressure::new(state.slots(), used, &before, &totals, started.elapsed());
    (totals, pressure, tracker.conclude(state.view()))
}

fn print(out: &mut dyn Write, attachment: &Attachment) -> Result<()> {
    let Attachment { interface, mode, state } = attachment;
    let age = text::duration(state.manifest.attached_at.elapsed().unwrap_or_default());
    let condition = if state.policy().dry_run { "in a dry run" } else { "protected" };
    writeln!(out, "{interface} is {condition}, in {mode} mode, since {age} ago.")?;
    describe::policy(out, state.policy())?;
    coverage::print_the_rest(out, state.policy())?;
    if let Some(file) = &state.provenance().file {
        let edited = match state.provenance().is_edited(state.policy()) {
            true => ", changed since by `limiter set`, which `apply` or a restart undoes",
            false => "",
        };
        text::field(out, "file", format!("{:?}{edited}", file.path))?;
    }
    for caution in attachment.cautions()? {
        text::field(out, "warning", caution.cause)?;
        text::field(out, "", caution.remedy)?;
    }
    if let Some(trial) = describe::trial(attachment) {
        text::field(out, "on trial", trial)?;
    }
    if let Some(report) = ClusterReport::of(state) {
        text::field(out, "cluster", describe::cluster(report))?;
    }
    if let parts @ [_, ..] = &state.saved_parts()?[..] {
        text::field(
            out,
            "saved",
            format!("{}, in {:?}", text::series(parts), state.usage_dir()?.path),
        )?;
    }
    let (totals, pressure, floods) = sample(attachment);
    for flood in &floods {
        for (index, line) in flood::lines(flood).iter().enumerate() {
            text::field(out, if index == 0 { "flood" } else { "" }, line)?;
        }
    }
    let counts = totals.counts();
    let (passed, dropped) =
        (text::count(counts.passed.packets), text::count(counts.dropped.packets));
    text::field(out, "packets", format!("{passed} passed, {dropped} dropped"))?;
    let report = Report::cumulative(totals, &Merged::default(), &state.manifest.registry, 0);
    for rule in report.rules.iter().filter(|rule| rule.dry_run) {
        let name = rule.direction.label(&rule.name);
        let dropped = text::count(rule.counts.dropped.packets);
        let seen = text::count_of(rule.counts.packets(), "packet");
        text::field(
            out,
            "dry run",
            format!("the rule {name} would have dropped {dropped} of {seen}"),
        )?;
    }
    describe::print_memory(out, state)?;
    text::field(
        out,
        "evicted",
        format!("{} in debt", text::count_of(pressure.evicted_in_debt, "source")),
    )?;
    if pressure.bypassed > 0 {
        let bypassed = text::count(pressure.bypassed);
        text::field(
            out,
            "bypassed",
            format!("{bypassed} packets passed without being counted by source"),
        )?;
    }
    let memory = match pressure.remembers_for_seconds {
        Some(seconds) => format!(
            "{}, so a first packet is remembered for about {seconds:.2} s",
            text::rate(pressure.newcomers_per_second, "sources/s")
        ),
        None => "no new sources now, so none is being forgotten".into(),
    };
    Ok(text::field(out, "arriving", memory)?)
}

fn as_json(name: &str, protection: &Protection) -> Value {
    let attachment = match protection {
        Protection::Protected(attachment) => attachment,
        Protection::Unprotected(problem) => {
            return json!({ "interface": name, "protected": false, "reason": problem.cause });
        }
    };
    let state = &attachment.state;
    let (_, pressure, floods) = sample(attachment);
    let cautions = attachment.cautions().unwrap_or_default();
    let warnings: Vec<_> = cautions.into_iter().map(|caution| caution.cause).collect();
    let attached = json!({
        "interface": attachment.interface.name,
        "protected": true,
        "mode": attachment.mode,
        "program_id": state.program_id,
        "attached_at": humantime::format_rfc3339_seconds(state.manifest.attached_at).to_string(),
    });
    let running = json!({
        "trial_seconds_left": state.trial_left().map(|left| left.as_secs_f64()),
        "cluster": ClusterReport::of(state),
        "state_dir": state.state_dir().ok().flatten().map(|dir| dir.path.display().to_string()),
        "policy_file": state.provenance().file.as_ref().map(|file| &file.path),
        "changed_by_set": state.provenance().is_edited(state.policy()),
        "stale_policy": policy_json::stale_policy(state.provenance()),
        "stale_lists": policy_json::stale_lists(state.policy()),
        "table": pressure,
        "connections": ConnectionReport::of(state).ok().flatten(),
        "floods": floods,
        "warnings": warnings,
    });
    policy_json::between(attached, state.policy(), running)
}
