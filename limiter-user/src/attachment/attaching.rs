//! Puts limiter on an interface. Pinning the link is the one step that counts.

use anyhow::{Result, bail};

use super::{
    Attachment, Change, Editor, PinRoot, Program, TimeSource,
    lifecycle::{own_dir, undone_dir},
    link,
    pins::PinDir,
    prerequisites,
    state::blank_manifest,
    tc_setup::{self, tcx},
    turn::Turn,
};
use crate::{
    kernel::device::{Interface, Mode},
    policy::Policy,
    problem::Problem,
};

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
        Ok(Self::create_with(root, name, policy.clone().into(), max_sources, mode)?.editor.finish())
    }

    /// [`Self::create`], which comes undone after any trial unless it is confirmed. The kernel
    /// cannot detach by itself, so a program that passes everything stays until the next command.
    pub fn create_with(
        root: &PinRoot,
        name: &str,
        change: Change,
        max_sources: u32,
        mode: Option<Mode>,
    ) -> Result<Attached> {
        let has_ethernet = Interface::named(name)?.has_ethernet()?;
        prerequisites::to_load()?;
        let warning = root.prepare()?;
        let turn = Turn::take(root, name)?;
        if let Some(dir) = undone_dir(root, &Interface::named(name)?)? {
            dir.remove()?;
        }
        let interface = Interface::named(name)?;
        if own_dir(root, &interface)?.is_some() {
            bail!(Problem::new(
                format!("limiter is already attached to {interface}"),
                format!(
                    "change it with `limiter set {interface}`, or remove it with `limiter detach {interface}`"
                ),
            ));
        }
        let is_tc_mode = mode == Some(Mode::Tc);
        let obstacle = if is_tc_mode { link::other_limiter } else { link::foreign_program };
        if let Some(problem) = obstacle(&interface, root.path()) {
            bail!(problem);
        }
        if is_tc_mode && !tcx::is_offered(interface.index) {
            bail!(Problem::new(
                "this kernel has no tcx, which --mode tc needs",
                "boot Linux 6.6 or later, or leave --mode out",
            ));
        }
        let mut blank = blank_manifest(max_sources, has_ethernet)?;
        blank.environment.is_tc_mode = is_tc_mode;
        turn.sweep(root)?;

        // A device without Ethernet headers has no driver path for XDP to run in.
        let mode = mode.or((!has_ethernet).then_some(Mode::Generic));
        let dir = root.create_dir(&interface, 0)?;
        let mut fallback = None;
        let attached =
            tc_setup::install(&dir, &interface, change.tc_setup(&blank)).and_then(|()| {
                Program::first_of(&dir, change, blank, TimeSource::Kernel, |root| {
                    link::create(root, &interface, mode, &dir).map(|cause| fallback = cause)
                })
            });
        attached.inspect_err(|_| drop(PinDir { path: dir, link: None }.remove()))?;
        let attachment = Self::open(root, name)?;
        attachment.state.control().received_at_attach.set(attachment.interface.received + 1);
        Ok(Attached { editor: Editor::new(attachment, turn), fallback, warning })
    }
}
