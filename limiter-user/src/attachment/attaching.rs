//! Puts limiter on an interface. Pinning the link is the one step that counts.

use std::path::Path;

use anyhow::{Result, bail};

use super::{
    Attachment, Change, Editor, Part, PinRoot, Program, State, TimeSource,
    detaching::clear_remains,
    editor::Operation,
    known::flood_memory_for,
    lifecycle::{own_dir, undone_dir},
    link::{self, Linked},
    lock::Lock,
    pins::PinDir,
    prerequisites,
    state::{blank_manifest, new_environment},
    tc_setup::{self, tcx},
};
use crate::{
    kernel::device::{Interface, Mode, stacking},
    plan::FloodMemory,
    policy::Policy,
    problem::Problem,
    saved::StateDir,
};

/// What an attach settles for as long as the attachment lasts.
#[derive(Clone)]
pub struct Setup {
    pub max_sources: u32,
    /// Nothing asks for the fastest that is exact.
    pub mode: Option<Mode>,
    pub state_dir: Option<StateDir>,
    /// In bytes. Nothing has it follow the link's speed.
    pub flood_memory: Option<u64>,
}

pub struct Attached {
    /// No other command has changed it yet.
    pub editor: Editor,
    /// Why native mode was not used, if it was tried.
    pub fallback: Option<String>,
    pub warning: Option<String>,
}

impl Attachment {
    pub fn create(
        root: &PinRoot,
        name: &str,
        policy: &Policy,
        max_sources: u32,
        mode: Option<Mode>,
    ) -> Result<Self> {
        let setup = Setup { max_sources, mode, state_dir: None, flood_memory: None };
        Ok(Self::create_with(root, name, policy.clone().into(), &setup)?.editor.finish())
    }

    /// [`Self::create`], which comes undone after any trial unless it is confirmed. The kernel
    /// cannot detach by itself, so a program that passes everything stays until the next command.
    pub fn create_with(
        root: &PinRoot,
        name: &str,
        change: Change,
        setup: &Setup,
    ) -> Result<Attached> {
        Interface::named(name)?.has_ethernet()?;
        prerequisites::to_load()?;
        let warning = root.prepare()?;
        let lock = Lock::take(root, name)?;
        if let Some(dir) = undone_dir(root, &Interface::named(name)?)? {
            dir.detach()?;
        }
        let interface = Interface::named(name)?;
        if let Some(dir) = own_dir(root, &interface)? {
            if !is_second_try(&dir, &interface, &change, setup) {
                bail!(already_attached(&interface));
            }
            drop(lock);
            return Ok(Attached { editor: Editor::open(root, name)?, fallback: None, warning });
        }
        let setup = &Setup { mode: setup.mode.or(exact_mode(&interface)?), ..setup.clone() };
        require_room(root, &interface, setup.mode)?;
        let cleared = clear_remains(root, &lock)?;

        let dir = root.create_dir(&interface, 0)?;
        let (state, Linked { mode, fallback }) = load_and_link(&dir, &interface, change, setup)
            .inspect_err(|_| drop(PinDir::at(&dir).remove()))?;

        let interface = match Interface::named(name) {
            Ok(linked) => {
                state.control().received_at_attach.set(linked.received + 1);
                linked
            }
            Err(_) => interface,
        };
        let mut editor = Editor::new(Self { interface, mode, state }, lock);
        cleared.warnings.into_iter().for_each(|warning| editor.warn(warning));
        editor.conclude(Operation::Attach);
        let state = &editor.attachment.state;
        let is_settled = state.trial_left().is_none() && state.provenance().stand_in.is_none();
        if let Some(dir) =
            setup.state_dir.as_ref().filter(|_| is_settled && !state.is_unsaved(Part::Policy))
        {
            // A copy that stays takes some room, and does no other harm.
            let _ = dir.prune_lists(state.policy());
        }
        Ok(Attached { editor, fallback, warning })
    }
}

/// The mode to use in place of XDP, if that would not be exact and the kernel has a better one.
pub(super) fn exact_mode(interface: &Interface) -> Result<Option<Mode>> {
    Ok((stacking::needs_tc(interface)? && tcx::is_offered(interface.index)).then_some(Mode::Tc))
}

fn load_and_link(
    dir: &Path,
    interface: &Interface,
    change: Change,
    setup: &Setup,
) -> Result<(State, Linked)> {
    let has_ethernet = interface.has_ethernet()?;
    let mut blank = blank_manifest(new_environment(setup.max_sources, has_ethernet)?);
    blank.environment.is_tc_mode = setup.mode == Some(Mode::Tc);
    blank.environment.flood_memory = match setup.flood_memory {
        Some(bytes) => FloodMemory::of_size(setup.max_sources, bytes),
        None => flood_memory_for(interface, setup.max_sources),
    };
    // The limits come up whatever is wrong with that file, and the next save reports it.
    let known = setup.state_dir.as_ref().and_then(|dir| dir.read_known().ok().flatten());
    // They are hashes, which fit no table of another size.
    let lines = blank.environment.flood_memory.known_lines;
    let known = known.filter(|known| setup.flood_memory.is_none() || known.lines == lines);
    if let Some(known) = &known {
        blank.environment.secret = known.secret;
        blank.environment.flood_memory.known_lines = known.lines;
    }
    // A device without Ethernet headers has no driver path for XDP to run in.
    let mode = setup.mode.or((!has_ethernet).then_some(Mode::Generic));
    tc_setup::install(dir, interface, change.tc_setup(&blank))?;
    let (mut root, mut program) = Program::load_first(dir, change, blank, TimeSource::Kernel)?;
    program.state.control().unfinished.set(Operation::Attach as u64);
    if let Some(dir) = &setup.state_dir {
        program.state.set_state_dir(dir)?;
        program.state.control().awaits_restore.set(1);
    }
    known.iter().try_for_each(|known| program.state.restore_known(known))?;
    let linked =
        program.take_over_with(&mut root, |root| link::create(root, interface, mode, dir))?;
    program.warm_up();
    Ok((program.state, linked))
}

/// Whether an attach on these terms put its limits in force, and got no further.
fn is_second_try(dir: &PinDir, interface: &Interface, change: &Change, setup: &Setup) -> bool {
    let Ok(state) = dir.state() else { return false };
    let is_unfinished = state.control().unfinished.get() == Operation::Attach as u64;
    (is_unfinished || state.awaits_restore())
        && change.policy.changes_from(state.policy()).is_empty()
        && change.trial.is_some() == state.trial_left().is_some()
        && (setup.mode.is_none() || setup.mode == dir.mode_on(interface))
        && state.manifest.environment.resized(setup.max_sources).slots() == state.slots()
        && state.state_dir().is_ok_and(|dir| dir == setup.state_dir)
}

fn require_room(root: &PinRoot, interface: &Interface, mode: Option<Mode>) -> Result<(), Problem> {
    let is_tc_mode = mode == Some(Mode::Tc);
    let obstacle = if is_tc_mode { link::other_limiter } else { link::foreign_program };
    if let Some(problem) = obstacle(interface, root.path()) {
        return Err(problem);
    }
    if is_tc_mode && !tcx::is_offered(interface.index) {
        return Err(Problem::new(
            "this kernel has no tcx, which --mode tc needs",
            "boot Linux 6.6 or later, or leave --mode out",
        ));
    }
    Ok(())
}

fn already_attached(interface: &Interface) -> Problem {
    Problem::new(
        format!("limiter is already attached to {interface}"),
        format!(
            "change it with `limiter set {interface}`, or remove it with `limiter detach {interface}`"
        ),
    )
}
