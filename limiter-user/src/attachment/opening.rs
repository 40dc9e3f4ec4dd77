//! Takes an attachment for a change, and first brings it up to date.

use anyhow::Result;

use super::{
    Attachment, Editor, PinRoot,
    lock::Lock,
    migrate::{self, OnTrial},
    prerequisites,
};

impl Editor {
    /// Waits for other commands, and finishes whatever they have left.
    pub fn open(root: &PinRoot, name: &str) -> Result<Self> {
        Self::open_even_if_undone(root, name)?.unless_undone()
    }

    /// Also opens an attach that was not confirmed, whose saved bans would come back with the next.
    pub fn open_even_if_undone(root: &PinRoot, name: &str) -> Result<Self> {
        Self::open_with(root, name, OnTrial::Refuse)
    }

    pub(super) fn open_with(root: &PinRoot, name: &str, on_trial: OnTrial) -> Result<Self> {
        prerequisites::privileges()?;
        let lock = Lock::take(root, name)?;
        let warnings = migrate::pins(root, name, on_trial)?;
        let attachment = Attachment::open_even_if_undone(root, name)?;
        let mut editor = Self::new(attachment, lock);
        editor.warnings = warnings;
        editor.resume();
        migrate::program(&mut editor)?;
        let removed = migrate::remove_leftovers(&editor.attachment.state.dir);
        editor.note_tidying(removed.map_err(Into::into));
        Ok(editor)
    }
}
