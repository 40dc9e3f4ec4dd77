//! Bans and unbans by command, on one interface or several at once.

mod impose;
mod lift;

use anyhow::{Context, Result};
pub use impose::{Banned, Impose};
pub use lift::{Lift, Lifted};

use super::interfaces;
use crate::{
    attachment::Editor,
    bans::{self, BanChange, Source},
    figures,
    problem::Problem,
};

/// Makes each interface's change, once none of them has been refused.
fn commit(
    editors: &mut [Editor],
    bans: Vec<Vec<bans::Ban>>,
    warnings: &mut Vec<String>,
) -> Result<Vec<BanChange>> {
    let each = editors.iter().zip(bans);
    let prepared = each.map(|(editor, bans)| editor.prepare_bans(bans, Source::Command));
    let changes = prepared.collect::<Result<Vec<_>>>()?;
    for (index, change) in changes.iter().enumerate() {
        let committed = editors[index].commit_bans(change);
        if index == 0 {
            committed?;
        } else {
            let done = interfaces::names(&editors[..index]);
            committed
                .with_context(|| format!("only {done} has the change; run the command again"))?;
        }
        warnings.extend(editors[index].take_warnings().iter().map(Problem::to_string));
    }
    Ok(changes)
}

/// What follows a sentence about the first of `count` cases.
fn and_others(count: usize) -> String {
    match count {
        0 | 1 => String::new(),
        _ => format!("; the same goes for {} more", figures::count(count as u64 - 1)),
    }
}
