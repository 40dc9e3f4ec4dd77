//! Writes the man pages and shell completions under a `share` directory, for the packages.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use clap_complete::Shell;
use limiter_user::cli::definition;

fn main() -> Result<()> {
    let share =
        PathBuf::from(std::env::args_os().nth(1).context("name the directory to write in")?);
    let made = |path| fs::create_dir_all(share.join(path)).map(|()| share.join(path));
    clap_mangen::generate_to(definition(), made("man/man1")?)?;
    for (shell, directory, name) in [
        (Shell::Bash, "bash-completion/completions", "limiter"),
        (Shell::Zsh, "zsh/vendor-completions", "_limiter"),
        (Shell::Fish, "fish/vendor_completions.d", "limiter.fish"),
    ] {
        let mut file = fs::File::create(made(directory)?.join(name))?;
        clap_complete::generate(shell, &mut definition(), "limiter", &mut file);
    }
    Ok(())
}
