//! Takes limiter off an interface. Detaching the link is the one step that counts.

use std::{fs, io::ErrorKind};

use anyhow::{Context, Result, bail};

use super::{
    Attachment, PinRoot,
    editor::untidy,
    lifecycle::own_dir,
    link,
    lock::Lock,
    pins::{Owner, PinDir, if_present, keep_only, link_pin},
    saved_parts::{self, Part, STATE_DIR},
    tc_setup::{self, tcx},
    usage::is_out_of_reach,
};
use crate::{
    kernel::{
        bpf::{
            accounts::{USAGE_PINS, has_had_customers},
            sys::RawLink,
        },
        device::Interface,
    },
    plan::TcSetup,
    policy::Direction,
    problem::{Problem, cause_of, io_kind},
};

pub struct Detached {
    /// False if there were only the remains of an attachment to remove.
    pub was_attached: bool,
    pub warnings: Vec<Problem>,
}

impl Attachment {
    /// It needs nothing but the link, so it works with any pinned format.
    pub fn remove(root: &PinRoot, name: &str) -> Result<Detached> {
        let lock = Lock::take(root, name)?;
        let interface = Interface::find(name)?;
        let own = interface.as_ref().map(|found| own_dir(root, found)).transpose()?.flatten();
        if let Some(dir) = own {
            dir.detach()?;
            let cleared = clear_remains(root, &lock);
            let warnings =
                cleared.map_or_else(|error| vec![untidy(name, &error)], |done| done.warnings);
            return Ok(Detached { was_attached: true, warnings });
        }
        let cleared = clear_remains(root, &lock)?;
        if !cleared.owners.contains(&Owner::here(name)?) {
            bail!(match interface {
                Some(interface) => not_attached(root, &interface),
                None => Interface::unknown(name)?,
            });
        }
        Ok(Detached { was_attached: false, warnings: cleared.warnings })
    }
}

fn not_attached(root: &PinRoot, interface: &Interface) -> Problem {
    link::foreign_program(interface, root.path()).unwrap_or_else(|| {
        Problem::new(
            format!("limiter is not attached to {interface}"),
            "`limiter status` lists the interfaces that it is attached to",
        )
    })
}

#[derive(Default)]
pub(super) struct Cleared {
    owners: Vec<Owner>,
    pub warnings: Vec<Problem>,
}

/// Removes the pins that enforce nothing, of any interface that no other command has.
pub(super) fn clear_remains(root: &PinRoot, lock: &Lock) -> Result<Cleared> {
    let mut cleared = Cleared::default();
    lock.for_each_remains(root, |dir| {
        cleared.warnings.extend(dir.save_last()?);
        match dir.save_last_usage() {
            Ok(warning) => {
                cleared.warnings.extend(warning);
                dir.remove()?;
            }
            Err(error) => {
                cleared.warnings.push(usage_is_held(&dir.owner()?, &error));
                dir.remove_all_but_usage()?;
            }
        }
        cleared.owners.push(dir.owner()?);
        Ok(())
    })?;
    Ok(cleared)
}

fn usage_is_held(owner: &Owner, error: &anyhow::Error) -> Problem {
    let name = owner.name.escape_debug();
    Problem::new(
        format!("the last usage of {name} is not saved, and stays in memory: {}", cause_of(error)),
        format!("mend that, and run `limiter detach {name}` or attach again before any reboot"),
    )
}

impl PinDir {
    /// Ends every limit at once.
    pub fn detach(&self) -> Result<()> {
        let link = RawLink::open(&link_pin(&self.path))?;
        let Ok(state) = self.state() else {
            // The anchor enforces nothing, so it must not go while the dispatcher still does.
            if link.facts()?.is_tcx {
                tcx::prune(&self.path, Direction::Ingress, false)?;
            }
            return Ok(link.detach()?);
        };
        link.detach()?;
        tc_setup::silence(state.control());
        Ok(())
    }

    /// Saves what an attachment that has ended still owes the disk, and gives the warnings.
    fn save_last(&self) -> Result<Vec<Problem>> {
        let Some(dir) = saved_parts::state_dir(&self.path)? else { return Ok(Vec::new()) };
        let state = match self.last_state() {
            Ok(state) => state,
            // It is of another format, or the attach did not get that far.
            Err(error) if error.is::<Problem>() || io_kind(&error) == Some(ErrorKind::NotFound) => {
                return Ok(Vec::new());
            }
            Err(error) => return Ok(vec![Part::AutomaticBans.lost(&dir, &error)]),
        };
        let saved = state.save_last_bans(&dir);
        let mut warnings = saved.unwrap_or_else(|error| vec![Part::Bans.lost(&dir, &error)]);
        warnings
            .extend(state.save_known(&dir, true).err().map(|error| Part::Known.lost(&dir, &error)));
        if state.is_unsaved(Part::Policy) || state.control().unfinished.get() != 0 {
            warnings
                .extend(state.save_policy(&dir).err().map(|error| Part::Policy.lost(&dir, &error)));
        }
        Ok(warnings)
    }

    /// Fails if the usage has to stay in memory.
    fn save_last_usage(&self) -> Result<Option<Problem>> {
        if !has_had_customers(&self.path)? {
            return Ok(None);
        }
        match self.read_usage()?.saved {
            Err(error) if is_out_of_reach(&error) => Ok(Some(Part::Usage.not_saved(&error))),
            saved => saved.map(|()| None),
        }
    }

    fn remove_all_but_usage(&self) -> Result<()> {
        self.take_down_tc()?;
        // Without its link, what is left of the rest is never saved as if it were whole.
        if_present(fs::remove_file(link_pin(&self.path)))?;
        keep_only(&self.path, &[])?;
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if !USAGE_PINS.iter().chain(&[STATE_DIR]).any(|pin| entry.file_name() == *pin) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    /// For pins whose link is on no device.
    pub fn remove(&self) -> Result<()> {
        self.take_down_tc()?;
        // These go first, so that what is left of a removal is never saved as if it were whole.
        for pin in [USAGE_PINS[0], STATE_DIR] {
            if_present(fs::remove_file(self.path.join(pin)))?;
        }
        fs::remove_dir_all(&self.path).with_context(|| format!("cannot remove {:?}", self.path))
    }

    fn take_down_tc(&self) -> Result<()> {
        // What was made in another namespace is out of reach, and ends with that namespace.
        let owner = self.owner()?;
        if owner == Owner::here(&owner.name)? {
            tc_setup::prune(&self.path, TcSetup::default())?;
        }
        Ok(())
    }
}
