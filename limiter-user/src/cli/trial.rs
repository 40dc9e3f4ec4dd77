//! `confirm` and `revert`.

use std::{io::Write, time::Duration};

use anyhow::Result;
use clap::Args;

use super::text;
use crate::{
    attachment::{Editor, PinRoot, State},
    policy::Period,
    problem::Problem,
};

/// What `--confirm-within` asks for.
pub fn trial_length(given: Option<Period>) -> Result<Option<Duration>, Problem> {
    match given.map(|period| period.0) {
        Some(length) if length < Duration::from_secs(1) => Err(Problem::new(
            "nobody can confirm in under a second",
            "give --confirm-within 1s or more",
        )
        .usage()),
        length => Ok(length),
    }
}

/// The length that was asked for, unless the trial began with an earlier try.
pub fn time_left(state: &State, asked: Period) -> String {
    match state.trial_left() {
        Some(left) if left.abs_diff(asked.0) > Duration::from_secs(2) => {
            text::duration(left).to_string()
        }
        _ => asked.to_string(),
    }
}

#[derive(Args)]
pub struct Confirm {
    #[arg(value_name = "IFACE")]
    interface: String,
}

impl Confirm {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let mut editor = Editor::confirm(root, &self.interface)?;
        editor.take_warnings().iter().for_each(text::warn);
        let interface = editor.finish().interface;
        text::report(|| Ok(writeln!(out, "Confirmed. The new policy stays on {interface}.")?))
    }
}

#[derive(Args)]
pub struct Revert {
    #[arg(value_name = "IFACE")]
    interface: String,
}

impl Revert {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let mut editor = Editor::revert(root, &self.interface)?;
        editor.take_warnings().iter().for_each(text::warn);
        let attachment = editor.finish();
        let interface = &attachment.interface;
        let outcome = match attachment.has_come_undone() {
            true => format!("The attach has come undone, and everything passes on {interface}."),
            false => format!("The old policy is back on {interface}."),
        };
        text::report(|| Ok(writeln!(out, "Reverted. {outcome}")?))
    }
}
