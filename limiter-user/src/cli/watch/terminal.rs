//! Runs the dashboard on the terminal, and gives the terminal back however it ends.

use std::io;

use anyhow::Result;
use crossterm::{
    cursor::Show,
    event::{Event, EventStream, KeyCode, KeyEvent, KeyModifiers},
    execute,
};
use futures_util::StreamExt;
use ratatui::DefaultTerminal;

use super::{dashboard::Dashboard, sampler::Ticks};

struct Screen(std::mem::ManuallyDrop<DefaultTerminal>);

impl Drop for Screen {
    fn drop(&mut self) {
        // Not the terminal's own drop: that panics in `eprintln!` once an SSH session has gone.
        let _ = ratatui::try_restore();
        let _ = execute!(io::stdout(), Show);
    }
}

pub async fn show(mut ticks: Ticks) -> Result<()> {
    let mut screen = Screen(std::mem::ManuallyDrop::new(ratatui::try_init()?));
    let mut events = EventStream::new();
    let mut dashboard = Dashboard::default();
    loop {
        screen.0.draw(|frame| dashboard.draw(frame))?;
        tokio::select! {
            Some(tick) = ticks.recv() => dashboard.update(tick?),
            event = events.next() => match event.transpose()? {
                Some(Event::Key(key)) if is_quit(key) => return Ok(()),
                Some(_) => {}
                None => return Ok(()),
            },
        }
    }
}

fn is_quit(key: KeyEvent) -> bool {
    matches!(
        (key.code, key.modifiers),
        (KeyCode::Char('q') | KeyCode::Esc, _) | (KeyCode::Char('c'), KeyModifiers::CONTROL)
    )
}
