//! Whether an interface is protected, what is wrong there, and what is in force.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{date, policy::PolicyReport};
use crate::{
    attachment::{Attachment, Protection},
    kernel::{Mode, now},
    policy::StandIn,
    problem::Problem,
    stats::{
        ClusterReport, ConnectionReport, Flood, FloodTracker, Merged, Pressure, Report, Sources,
        Totals,
    },
};

/// How long newcomers are counted, to say how long the table remembers one.
const SAMPLE: Duration = Duration::from_millis(100);

#[derive(Serialize)]
pub struct StatusReport<'a> {
    pub interface: &'a str,
    protected: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    #[serde(flatten)]
    pub running: Option<Running<'a>>,
}

#[derive(Serialize)]
pub struct Running<'a> {
    mode: Mode,
    program_id: u32,
    attached_at: String,
    #[serde(flatten)]
    policy: PolicyReport<'a>,
    trial_seconds_left: Option<f64>,
    pub cluster: Option<ClusterReport>,
    state_dir: Option<String>,
    pub policy_file: Option<&'a PathBuf>,
    pub changed_by_set: bool,
    stale_policy: Option<Value>,
    stale_lists: Vec<Value>,
    pub table: Pressure,
    pub connections: Option<ConnectionReport>,
    pub floods: Vec<Flood>,
    #[serde(serialize_with = "causes")]
    pub warnings: Vec<Problem>,
    #[serde(skip)]
    pub traffic: Report,
    #[serde(skip)]
    pub attachment: &'a Attachment,
}

impl<'a> StatusReport<'a> {
    pub fn of(name: &'a str, protection: &'a Protection) -> Self {
        match protection {
            Protection::Protected(attachment) => Self {
                interface: &attachment.interface.name,
                protected: true,
                reason: None,
                running: Some(Running::of(attachment)),
            },
            Protection::Unprotected(problem) => Self {
                interface: name,
                protected: false,
                reason: Some(&problem.cause),
                running: None,
            },
        }
    }
}

impl<'a> Running<'a> {
    fn of(attachment: &'a Attachment) -> Self {
        let state = &attachment.state;
        let policy = state.policy();
        let provenance = state.provenance();
        let (totals, table, floods) = sample(attachment);
        let stale_lists = policy.stale_lists().map(|(list, stale)| {
            json!({ "path": list.path, "cause": stale.cause, "since": date(stale.since) })
        });
        let stale_policy = provenance.stand_in.as_ref().map(|StandIn { path, cause, since, left_out, .. }| {
            json!({ "path": path, "cause": cause, "since": date(*since), "left_out": left_out })
        });
        let unchecked =
            |error| vec![Problem::of(&error, "the host could not be checked, so try again")];
        Self {
            mode: attachment.mode,
            program_id: state.program_id,
            attached_at: date(state.manifest.attached_at),
            policy: PolicyReport(policy),
            trial_seconds_left: state.trial_left().map(|left| left.as_secs_f64()),
            cluster: ClusterReport::of(state),
            state_dir: state.state_dir().ok().flatten().map(|dir| dir.path.display().to_string()),
            policy_file: provenance.file.as_ref().map(|file| &file.path),
            changed_by_set: provenance.is_edited(policy),
            stale_policy,
            stale_lists: stale_lists.collect(),
            table,
            connections: ConnectionReport::of(state).ok().flatten(),
            floods,
            warnings: attachment.cautions().unwrap_or_else(unchecked),
            traffic: Report::cumulative(totals, &Merged::default(), &state.manifest.registry, 0),
            attachment,
        }
    }
}

fn sample(Attachment { interface, state, .. }: &Attachment) -> (Totals, Pressure, Vec<Flood>) {
    let tracker = FloodTracker::new(state.view(), &interface.name, now());
    let started = Instant::now();
    let before = Totals::read(&state.cpus);
    let used = Sources::of(state).slots_used;
    std::thread::sleep(SAMPLE.saturating_sub(started.elapsed()));
    let totals = Totals::read(&state.cpus);
    let pressure = Pressure::new(state.slots(), used, &before, &totals, started.elapsed());
    (totals, pressure, tracker.conclude(state.view()))
}

fn causes<S: Serializer>(problems: &[Problem], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(problems.iter().map(|problem| &problem.cause))
}
