//! `save`.

use std::{io::Write, path::PathBuf};

use anyhow::{Result, bail};
use clap::Args;

use crate::{
    attachment::{Editor, PinRoot, StateDir},
    problem::Problem,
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
        let editor = Editor::open(root, &self.interface)?;
        let interface = &editor.attachment.interface;
        let dir = match (editor.attachment.state.state_dir()?, &self.state_dir) {
            (Some(dir), _) => dir,
            (None, Some(parent)) => {
                let dir = StateDir::new(parent, &self.interface)?;
                if dir.banned().next().is_some() {
                    bail!(Problem::new(
                        format!("{:?} holds bans that {interface} did not start from", dir.path),
                        "to get them back, detach and attach with that --state-dir; or else remove it",
                    ));
                }
                dir
            }
            (None, None) => bail!(Problem::new(
                format!("{interface} was attached with nowhere to save to"),
                "add --state-dir /var/lib/limiter, here and to the next attach",
            )),
        };
        editor.save_to(&dir)?;
        Ok(writeln!(out, "Saved the bans and lists of {interface} in {:?}.", dir.path)?)
    }
}
