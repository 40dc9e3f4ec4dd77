//! Brings the disk up to date with what is in force, part by part.

use anyhow::{Context, Result, bail};

use super::{Editor, Part, saved_parts::not_restored};
use crate::{bans::Moment, problem::Problem, saved::StateDir};

impl Editor {
    /// Saves everything, in `offered` if there is no state directory yet, and says where.
    pub fn save(&mut self, offered: Option<StateDir>) -> Result<StateDir> {
        let state = &self.attachment.state;
        if let Some(dir) = state.state_dir()? {
            state.verify_saved_bans(&dir);
        } else if offered.is_some() || !state.has_had_customers()? {
            self.adopt(offered)?;
        }
        let dir = state.usage_dir()?;
        let failures: Vec<_> =
            Part::ALL.into_iter().filter_map(|part| self.save_part(part).err()).collect();
        let Some(first) = failures.first() else { return Ok(dir) };
        self.warnings
            .retain(|warning| failures.iter().all(|failure| failure.cause != warning.cause));
        let causes: Vec<_> = failures.iter().map(|failure| failure.cause.as_str()).collect();
        bail!(Problem::new(causes.join("; "), &first.remedy))
    }

    fn adopt(&self, offered: Option<StateDir>) -> Result<()> {
        let state = &self.attachment.state;
        let interface = &self.attachment.interface;
        let Some(dir) = offered else {
            bail!(Problem::new(
                format!("{interface} was attached with nowhere to save to"),
                "add --state-dir /var/lib/limiter, here and to the next attach",
            ));
        };
        if dir.read_bans(Moment::now())?.0.current().iter().any(|ban| !ban.is_lifted) {
            bail!(Problem::new(
                format!("{:?} holds bans that {interface} did not start from", dir.path),
                "to get them back, detach and attach with that --state-dir; or else remove it",
            ));
        }
        state.set_state_dir(&dir)
    }

    pub(super) fn save_or_warn(&mut self, part: Part) {
        if let Err(problem) = self.save_part(part) {
            self.warn(problem);
        }
    }

    fn save_part(&mut self, part: Part) -> Result<(), Problem> {
        // Whatever is known of the saved policy stays true during a trial.
        if part == Part::Policy && self.attachment.state.trial_left().is_some() {
            return Ok(());
        }
        let saved = self.write_part(part);
        let state = &self.attachment.state;
        let failures = &state.control().saving.failures;
        let others = failures.get() & !(part as u64);
        failures.set(if saved.is_ok() { others } else { others | part as u64 });
        saved.map_err(|error| match part {
            Part::Bans if state.awaits_restore() => not_restored(&error),
            _ => part.not_saved(&error),
        })
    }

    fn write_part(&mut self, part: Part) -> Result<()> {
        let state = &self.attachment.state;
        let dir = state.state_dir()?;
        let written = match (part, &dir) {
            (Part::Usage, _) => return self.save_usage(),
            (_, None) => return Ok(()),
            (Part::Bans, Some(dir)) => self.sync_bans(dir),
            // Their file may hold bans that no other does yet.
            (Part::AutomaticBans, _) if state.owes_restored_bans() => Ok(()),
            (Part::AutomaticBans, Some(dir)) => state.save_automatic_bans(dir),
            (Part::Known, Some(dir)) => state.save_known(dir, false),
            (Part::Policy, Some(dir)) => state.save_policy(dir),
        };
        written.with_context(|| format!("in {:?}", dir.unwrap_or_default().path))
    }

    fn save_usage(&self) -> Result<()> {
        let state = &self.attachment.state;
        if state.has_had_customers()? { state.read_usage()?.saved } else { Ok(()) }
    }
}
