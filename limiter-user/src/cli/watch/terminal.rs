//! Runs the dashboard on the terminal, and the commands that its keys ask for.

use std::io::Write;

use anyhow::Result;
use tokio::task::JoinSet;

use super::{
    controls::{Dashboard, Errand},
    feed::Ticks,
    view,
};
use crate::{
    attachment::{Attachment, Editor, PinRoot},
    cli::{
        ban,
        screen::{Input, Screen},
        text::Report,
    },
    operations::{
        bans::{Impose, Lift},
        mitigate::{USUAL_TRIAL, mitigate},
    },
    reports::AddressReport,
};

pub async fn show(root: &PinRoot, mut ticks: Ticks) -> Result<()> {
    let mut screen = Screen::open()?;
    let mut dashboard = Dashboard::default();
    let mut errands = JoinSet::new();
    loop {
        screen.draw(|frame| view::draw(frame, &dashboard))?;
        let input = tokio::select! {
            Some(tick) = ticks.recv() => tick.map(|(tick, messages)| dashboard.update(tick, messages)).map(|()| Input::Redraw)?,
            Some(said) = errands.join_next() => said.map(|said| dashboard.show(said)).map(|()| Input::Redraw)?,
            input = screen.input() => input?,
        };
        let errand = match input {
            Input::Key(key) => dashboard.press(key),
            Input::Redraw => None,
            Input::End => Some(Errand::Quit),
        };
        match (errand, &dashboard.tick) {
            (Some(Errand::Quit), _) => return Ok(()),
            (Some(errand), Some(tick)) => {
                let root = root.clone();
                let name = tick.attachment.interface.name.clone();
                errands.spawn_blocking(move || {
                    perform(errand, &root, name).unwrap_or_else(|error| format!("error: {error:#}"))
                });
                dashboard.show("Working...".into());
            }
            _ => {}
        }
    }
}

/// Gives what the command would have printed.
fn perform(errand: Errand, root: &PinRoot, interface: String) -> Result<String> {
    let mut said = Vec::new();
    let warnings = match errand {
        Errand::Quit => Vec::new(),
        Errand::Explain(source) => {
            AddressReport::of(&Attachment::open(root, &interface)?, source.address())?
                .print(&mut said)?;
            Vec::new()
        }
        // The screen shows what these three have done.
        Errand::Mitigate(flood) => {
            let changed = mitigate(root, &interface, &flood, Some(USUAL_TRIAL), false)?;
            changed.warnings.iter().map(ToString::to_string).collect()
        }
        Errand::Confirm => warnings_of(Editor::confirm(root, &interface)?),
        Errand::Revert => warnings_of(Editor::revert(root, &interface)?),
        Errand::Ban(prefix, duration) => {
            let impose = Impose { duration: duration.map(|period| period.0), ..Impose::default() };
            let banned = impose.run(root, &interface, &[prefix])?;
            writeln!(said, "{}", ban::banned_in_words(&impose, &banned))?;
            banned.warnings
        }
        Errand::Unban(prefix) => {
            let lift = Lift::default();
            let lifted = lift.run(root, &interface, &[prefix])?;
            writeln!(said, "{}", ban::lifted_in_words(&lift, &lifted))?;
            lifted.warnings
        }
    };
    warnings.iter().try_for_each(|warning| writeln!(said, "warning: {warning}"))?;
    Ok(String::from_utf8(said)?)
}

fn warnings_of(mut editor: Editor) -> Vec<String> {
    editor.take_warnings().iter().map(ToString::to_string).collect()
}
