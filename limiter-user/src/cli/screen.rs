//! The full-screen terminal, which is given back however the command ends.

use std::{future::poll_fn, io, mem::ManuallyDrop, pin::Pin};

use anyhow::Result;
use crossterm::{
    cursor::Show,
    event::{Event, EventStream, KeyCode, KeyEvent, KeyModifiers},
    execute,
    style::Colored,
};
use futures_core::Stream;
use ratatui::{DefaultTerminal, Frame, style::Color};

pub struct Screen {
    terminal: ManuallyDrop<DefaultTerminal>,
    events: EventStream,
}

pub enum Input {
    Key(KeyCode),
    /// The screen needs drawing again.
    Redraw,
    /// Ctrl-C, or the terminal has gone.
    End,
}

impl Screen {
    pub fn open() -> Result<Self> {
        Ok(Self { terminal: ManuallyDrop::new(ratatui::try_init()?), events: EventStream::new() })
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> Result<()> {
        self.terminal.draw(|frame| {
            draw(frame);
            // crossterm would turn each colour into a code that also ends bold and reverse.
            if Colored::ansi_color_disabled_memoized() {
                frame.buffer_mut().content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
            }
        })?;
        Ok(())
    }

    pub async fn input(&mut self) -> Result<Input> {
        let event = poll_fn(|context| Pin::new(&mut self.events).poll_next(context)).await;
        Ok(match event.transpose()? {
            None
            | Some(Event::Key(KeyEvent {
                code: KeyCode::Char('c'),
                modifiers: KeyModifiers::CONTROL,
                ..
            })) => Input::End,
            Some(Event::Key(key)) => Input::Key(key.code),
            Some(_) => Input::Redraw,
        })
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // Not the terminal's own drop: that panics in `eprintln!` once an SSH session has gone.
        let _ = ratatui::try_restore();
        let _ = execute!(io::stdout(), Show);
    }
}
