//! Attaches with whatever a state directory holds, so that a host comes up protected even if its
//! policy file has gone bad.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};

use crate::{
    attachment::{Attached, Attachment, Change, PinRoot, Setup},
    lockout,
    policy::{Policy, Provenance, StandIn},
    problem::{Problem, cause_of},
    saved::StateDir,
};

pub struct Startup<'a> {
    pub root: &'a PinRoot,
    pub interface: &'a str,
    pub setup: Setup,
    /// The policy's file, if it has one.
    pub file: Option<&'a Path>,
    pub trial: Option<Duration>,
    /// Attach even if that cuts off the host.
    pub is_forced: bool,
}

impl Startup<'_> {
    /// Puts `wanted` in force, or else the last good policy, to which `with_flags` adds what the
    /// command line does.
    pub fn attach(
        &self,
        wanted: Result<Policy>,
        with_flags: impl FnOnce(Policy) -> Result<Policy>,
    ) -> Result<Attached> {
        let is_readable = wanted.is_ok();
        let error = match wanted.and_then(|policy| self.attach_wanted(policy)) {
            Ok(attached) => return Ok(attached),
            Err(error) => error,
        };
        if is_readable && Attachment::open(self.root, self.interface).is_ok() {
            return Err(error);
        }
        let problem = Problem::of(&error, "mend that");
        // Whoever asks for a trial is at the keyboard.
        let file = self.file.filter(|_| !problem.is_usage && self.trial.is_none());
        let saved = self.setup.state_dir.as_ref().filter(|dir| dir.has_policy());
        let Some((file, dir)) = file.zip(saved) else { return Err(error) };
        self.attach_last_good(dir, file, problem.clone(), with_flags).map_err(|second| {
            let second = cause_of(&second);
            if second == problem.cause {
                return error;
            }
            let cause =
                format!("{}\n  and the last good policy cannot stand in: {second}", problem.cause);
            Problem::new(cause, problem.remedy).into()
        })
    }

    fn attach_last_good(
        &self,
        dir: &StateDir,
        file: &Path,
        problem: Problem,
        with_flags: impl FnOnce(Policy) -> Result<Policy>,
    ) -> Result<Attached> {
        let last_good = dir.last_good_policy();
        let (policy, provenance) = last_good
            .with_context(|| format!("its file in {:?} is damaged or unreadable", dir.path))?;
        let unread = policy.lists().filter(|list| !list.is_read());
        let stand_in = StandIn::new(file, problem, unread.map(|list| list.in_words()).collect());
        let mut policy = with_flags(policy.without_unread_lists())?;
        let warnings = dir.restore_exemptions(&mut policy);
        self.attach_with(policy, Provenance { stand_in: Some(stand_in), ..provenance }, warnings)
    }

    fn attach_wanted(&self, mut policy: Policy) -> Result<Attached> {
        let saved = self.setup.state_dir.as_ref();
        let provenance = self.file.map(|path| Provenance::of_file(path, &policy));
        let warnings = saved.map(|dir| dir.restore_exemptions(&mut policy)).unwrap_or_default();
        if !self.is_forced {
            policy.hold_back_shrunk_lists(|list| saved?.last_good(list));
            policy = lockout::safe_to_attach(policy, saved)?;
        }
        self.attach_with(policy, provenance.unwrap_or_default(), warnings)
    }

    fn attach_with(
        &self,
        policy: Policy,
        provenance: Provenance,
        warnings: Vec<Problem>,
    ) -> Result<Attached> {
        let change = Change { provenance: Some(provenance), trial: self.trial, ..policy.into() };
        let mut attached = Attachment::create_with(self.root, self.interface, change, &self.setup)?;
        let editor = &mut attached.editor;
        // A saved ban may have been forced, so it stays even if it cuts off the host.
        let lockout = lockout::check_bans(editor.attachment.state.policy(), editor.restored_bans());
        let lockout =
            lockout.err().and_then(|error| error.downcast::<Problem>().ok()).map(|refusal| {
                Problem::new(refusal.cause, "if you do not mean that, lift it with `limiter unban`")
            });
        warnings.into_iter().chain(lockout).for_each(|warning| editor.warn(warning));
        Ok(attached)
    }
}
