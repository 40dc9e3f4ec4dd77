//! `save`.

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use clap::Args;

use crate::{
    kernel::{Editor, PinRoot, StateDir},
    problem::Problem,
};

#[derive(Args)]
pub struct Save {
    #[arg(value_name = "IFACE")]
    interface: String,
    /// Replace what this directory holds for the interface, and use it from now on
    /// [default: the one that attach was given]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl Save {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let editor = Editor::open(root, &self.interface)?;
        let interface = &editor.attachment.interface;
        let dir = match &self.state_dir {
            Some(parent) => StateDir::new(parent, &self.interface)?,
            None => editor.attachment.state.state_dir()?.ok_or_else(|| {
                Problem::new(
                    format!("{interface} was attached with nowhere to save to"),
                    "add --state-dir /var/lib/limiter, here and to the next attach",
                )
            })?,
        };
        editor.save_to(&dir)?;
        Ok(writeln!(out, "Saved the bans and lists of {interface} in {:?}.", dir.path)?)
    }
}
