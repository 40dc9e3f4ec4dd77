//! `save`.

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use clap::Args;

use super::text;
use crate::{
    attachment::{Editor, PinRoot},
    saved::StateDir,
};

#[derive(Args)]
pub struct Save {
    #[arg(value_name = "IFACE")]
    interface: String,
    /// Where to save, now and from now on, if attach was given no --state-dir
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl Save {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let offered = self.state_dir.map(|parent| StateDir::new(&parent, &self.interface));
        let mut editor = Editor::open(root, &self.interface)?;
        let saved = editor.save(offered.transpose()?);
        editor.take_warnings().iter().for_each(text::warn);
        let dir = saved?;
        let saved = editor.attachment.state.saved_parts();
        let interface = editor.finish().interface;
        text::report(|| {
            let saved = text::series(&saved?);
            Ok(writeln!(out, "Saved the {saved} of {interface} in {:?}.", dir.path)?)
        })
    }
}
