//! Runs the dashboard on the terminal.

use anyhow::Result;
use crossterm::event::KeyCode;

use super::{dashboard::Dashboard, sampler::Ticks};
use crate::cli::screen::{Input, Screen};

pub async fn show(mut ticks: Ticks) -> Result<()> {
    let (mut screen, mut dashboard) = (Screen::open()?, Dashboard::default());
    loop {
        screen.draw(|frame| dashboard.draw(frame))?;
        tokio::select! {
            Some(tick) = ticks.recv() => dashboard.update(tick?),
            input = screen.input() => if let Input::End | Input::Key(KeyCode::Char('q') | KeyCode::Esc) = input? {
                return Ok(());
            },
        }
    }
}
