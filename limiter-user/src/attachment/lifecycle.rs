//! Finds an attachment, or says why an interface has none.

use anyhow::Result;

use super::{Attachment, PinRoot, State, link, pins::PinDir, tc_setup};
use crate::{kernel::device::Interface, problem::Problem};

/// The generation of the policy that `attach` brings.
const FIRST_GENERATION: u32 = 1;

pub enum Protection {
    Protected(Box<Attachment>),
    Unprotected(Problem),
}

impl Protection {
    fn attachment(self) -> Result<Attachment> {
        match self {
            Self::Protected(attachment) => Ok(*attachment),
            Self::Unprotected(problem) => Err(problem.into()),
        }
    }
}

impl Attachment {
    pub fn open(root: &PinRoot, name: &str) -> Result<Self> {
        Self::protection(root, name)?.attachment()
    }

    pub(super) fn open_even_if_undone(root: &PinRoot, name: &str) -> Result<Self> {
        Self::find(root, name)?.attachment()
    }

    pub fn protection(root: &PinRoot, name: &str) -> Result<Protection> {
        Ok(match Self::find(root, name)? {
            Protection::Protected(attachment) if attachment.has_come_undone() => {
                Protection::Unprotected(not_confirmed(&attachment.interface))
            }
            protection => protection,
        })
    }

    fn find(root: &PinRoot, name: &str) -> Result<Protection> {
        let mut interface = Interface::find(name)?;
        // Readers take no lock, so a change may be caught halfway. Then look again.
        loop {
            let Some(seen) = interface else {
                return Ok(Protection::Unprotected(Interface::unknown(name)?));
            };
            let protection = Self::protection_of(root, &seen);
            if matches!(protection, Ok(Protection::Protected(_))) {
                return protection;
            }
            interface = Interface::find(name)?;
            if interface.as_ref().is_some_and(|now| now.xdp == seen.xdp) {
                return protection;
            }
        }
    }

    /// [`Self::protection`], where a policy that is only partly enforced does not count.
    pub fn verified_protection(root: &PinRoot, name: &str) -> Result<Protection> {
        let protection = Self::protection(root, name)?;
        let Protection::Protected(attachment) = &protection else { return Ok(protection) };
        match attachment.damage()? {
            None => Ok(protection),
            // A change may have taken the tc setup away together with the policy that needed it.
            Some(_) if !attachment.state.is_in_force() => Self::verified_protection(root, name),
            Some(problem) => Ok(Protection::Unprotected(problem)),
        }
    }

    fn protection_of(root: &PinRoot, interface: &Interface) -> Result<Protection> {
        let dirs = root.dirs()?;
        let Some((mode, dir)) = dirs.iter().find_map(|dir| Some((dir.mode_on(interface)?, dir)))
        else {
            return Ok(Protection::Unprotected(not_attached(root, interface, &dirs)));
        };
        let state = dir.state()?;
        Ok(Protection::Protected(Box::new(Self { interface: interface.clone(), mode, state })))
    }

    /// Whether the attach itself is on trial, so that no older policy would return.
    pub fn is_on_trial(&self) -> bool {
        let manifest = &self.state.manifest;
        manifest.trial.is_some() && manifest.generation == FIRST_GENERATION
    }

    /// Whether the attach itself was on trial and was not confirmed, so that everything passes.
    pub fn has_come_undone(&self) -> bool {
        has_come_undone(&self.state)
    }

    /// The interfaces here that limiter protects, or did until they were deleted.
    pub fn names(root: &PinRoot) -> Result<Vec<String>> {
        let interfaces = Interface::all()?;
        let running =
            |dir: &PinDir| interfaces.iter().find(|interface| dir.mode_on(interface).is_some());
        let mut names: Vec<String> = root
            .dirs()?
            .iter()
            .filter_map(|dir| match dir.link {
                Some(_) => running(dir).map(|interface| interface.name.clone()),
                None => dir.local_name(),
            })
            .collect();
        names.sort();
        names.dedup();
        Ok(names)
    }
}

pub(super) fn own_dir(root: &PinRoot, interface: &Interface) -> Result<Option<PinDir>> {
    Ok(root.dirs()?.into_iter().find(|dir| dir.mode_on(interface).is_some()))
}

fn not_attached(root: &PinRoot, interface: &Interface, dirs: &[PinDir]) -> Problem {
    let is_left = |dir: &PinDir| {
        dir.link.is_none() && tc_setup::is_on(&dir.path, interface) && dir.local_name().is_some()
    };
    if dirs.iter().any(is_left) {
        return Problem::new(
            format!(
                "{interface} is not protected: an attach or a detach has not finished, and may have left some limits"
            ),
            format!("if no command is running, attach again or run `limiter detach {interface}`"),
        );
    }
    match link::foreign_program(interface, root.path()) {
        Some(Problem { cause, remedy, .. }) => {
            Problem::new(format!("{interface} is not protected: {cause}"), remedy)
        }
        None => Problem::new(
            format!("{interface} is not protected: limiter is not attached to it"),
            format!("attach it with `limiter attach {interface} --rate RATE`"),
        ),
    }
}

pub(super) fn has_come_undone(state: &State) -> bool {
    state.manifest.failed_trial == Some(FIRST_GENERATION)
}

/// The pins of an attach that was not confirmed in time.
pub(super) fn undone_dir(root: &PinRoot, interface: &Interface) -> Result<Option<PinDir>> {
    Ok(own_dir(root, interface)?
        .filter(|dir| dir.state().is_ok_and(|state| has_come_undone(&state))))
}

pub(super) fn not_confirmed(interface: &Interface) -> Problem {
    Problem::new(
        format!("{interface} is not protected: its attach was not confirmed, so everything passes"),
        format!(
            "start again with `limiter attach {interface}`, or remove the idle program with `limiter detach {interface}`"
        ),
    )
}
