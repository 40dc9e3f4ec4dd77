//! Puts a rule above the others that drops a flood, and spares known clients.

use std::time::Duration;

use anyhow::Result;

use super::change::{Changed, put_in_force};
use crate::{
    attachment::{Attachment, Change, Editor, PinRoot},
    kernel::now,
    lockout,
    problem::Problem,
    stats::{Flood, FloodTracker},
};

/// Long enough for a limit's counters to show a flood.
const LOOK: Duration = Duration::from_millis(100);

pub const USUAL_TRIAL: Duration = Duration::from_secs(60);

/// The largest under way that a new rule could drop.
pub fn find_flood(Attachment { interface, state, .. }: &Attachment) -> Result<Flood, Problem> {
    let tracker = FloodTracker::new(state.view(), &interface.name, now());
    std::thread::sleep(LOOK);
    let floods = tracker.conclude(state.view());
    Flood::to_mitigate(&floods).cloned().ok_or_else(|| {
        Problem::new(
            match floods.is_empty() {
                true => format!("{interface} has no flood now"),
                false => format!("no flood on {interface} is one that a new rule could drop"),
            },
            format!("`limiter status {interface}` says what there is, and what to do about it"),
        )
    })
}

pub fn mitigate(
    root: &PinRoot,
    interface: &str,
    flood: &Flood,
    trial: Option<Duration>,
    is_forced: bool,
) -> Result<Changed> {
    let editor = Editor::open(root, interface)?;
    let state = &editor.attachment.state;
    let policy = flood.mitigating(state.policy())?;
    if !is_forced {
        lockout::check_drop_rules(state, &policy)?;
    }
    let provenance = Some(state.provenance().after_set(&policy, &[]));
    put_in_force(editor, Change { provenance, trial, ..policy.into() })
}
