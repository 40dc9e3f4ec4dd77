//! The interactive simulation, and what each key does to it.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    time::{Duration, Instant},
};

use anyhow::Result;
use crossterm::event::KeyCode;
use ratatui::Frame;

use crate::{
    cli::screen::{Input, Screen},
    policy::{
        Policy,
        edit::{self, MeterFlags},
    },
    problem::Problem,
    simulate::{Memory, Run},
};

const MEMORY: Memory = Memory { events: 200, changes: 400 };
const FRAME: Duration = Duration::from_millis(50);
const LONGEST_ENTRY: usize = 24;

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Capacity,
    Rate,
    Cost,
}

pub const FIELDS: [(Field, &str); 3] =
    [(Field::Capacity, "capacity"), (Field::Rate, "rate"), (Field::Cost, "cost")];

pub struct Session {
    flags: MeterFlags,
    policy: Policy,
    size: u32,
    pub run: Run,
    /// While time runs, when the run's clock was last moved.
    pub running: Option<Instant>,
    /// The position of the field that is being edited, and what has been typed over it.
    pub editing: Option<(usize, String)>,
    pub problem: Option<Problem>,
    /// Events hidden above the log, which has the latest first.
    pub scrolled: usize,
}

impl Session {
    pub fn new(flags: MeterFlags, size: u32) -> Result<Self, Problem> {
        let policy = flags.policy()?;
        let run = Run::new(policy.clone(), MEMORY);
        Ok(Self {
            flags,
            policy,
            size,
            run,
            running: None,
            editing: None,
            problem: None,
            scrolled: 0,
        })
    }

    pub async fn show(mut self, draw: fn(&mut Frame, &Self)) -> Result<()> {
        let mut screen = Screen::open()?;
        loop {
            screen.draw(|frame| draw(frame, &self))?;
            let input = tokio::select! {
                input = screen.input() => input?,
                () = tokio::time::sleep(FRAME), if self.running.is_some() => Input::Redraw,
            };
            if let Some(since) = &mut self.running {
                let elapsed = Duration::from_millis(since.elapsed().as_millis() as u64);
                *since += elapsed;
                self.run.advance_to(self.run.now + elapsed);
            }
            match input {
                Input::Key(key) if self.editing.is_some() => self.edit(key),
                Input::Key(key) if self.command(key).is_break() => return Ok(()),
                Input::End => return Ok(()),
                _ => {}
            }
        }
    }

    pub fn value(&self, field: Field) -> String {
        let limit = &self.run.limit;
        match field {
            Field::Capacity => limit.capacity().to_string(),
            Field::Rate => limit.rate.to_string(),
            Field::Cost => limit.cost().to_string(),
        }
    }

    fn command(&mut self, key: KeyCode) -> ControlFlow<()> {
        let oldest = self.run.events.len().saturating_sub(1);
        match key {
            KeyCode::Char(' ' | 's') => self.run.request(self.size),
            KeyCode::Char('t') | KeyCode::Right => {
                self.run.advance_to(self.run.now + Duration::from_secs(1));
                self.run.note_idle();
            }
            KeyCode::Char('p') => self.running = self.running.xor(Some(Instant::now())),
            KeyCode::Char('r') => {
                (self.run, self.scrolled) = (Run::new(self.policy.clone(), MEMORY), 0)
            }
            KeyCode::Char('e') | KeyCode::Tab => self.editing = Some((0, String::new())),
            KeyCode::Down => self.scrolled = (self.scrolled + 1).min(oldest),
            KeyCode::Up => self.scrolled = self.scrolled.saturating_sub(1),
            KeyCode::End => self.scrolled = oldest,
            KeyCode::Home => self.scrolled = 0,
            KeyCode::Char('q') | KeyCode::Esc => return Break(()),
            _ => {}
        }
        Continue(())
    }

    fn edit(&mut self, key: KeyCode) {
        let Some((position, mut text)) = self.editing.take() else { return };
        self.problem = None;
        match key {
            KeyCode::Esc => return,
            KeyCode::Char(character) if text.len() < LONGEST_ENTRY && character.is_ascii() => {
                text.push(character)
            }
            KeyCode::Backspace => _ = text.pop(),
            KeyCode::Enter | KeyCode::Tab => match self.restart_with(FIELDS[position].0, &text) {
                Ok(()) => {
                    self.editing = (key == KeyCode::Tab)
                        .then(|| ((position + 1) % FIELDS.len(), String::new()));
                    return;
                }
                Err(problem) => self.problem = Some(problem),
            },
            _ => {}
        }
        self.editing = Some((position, text));
    }

    /// With nothing typed, nothing changes.
    fn restart_with(&mut self, field: Field, text: &str) -> Result<(), Problem> {
        let mut flags = self.flags.clone();
        match field {
            _ if text.is_empty() => return Ok(()),
            Field::Capacity => flags.capacity = Some(text.parse()?),
            Field::Rate => flags.rate = Some(text.parse()?),
            Field::Cost => flags.cost = Some(edit::cost(text)?),
        }
        *self = Self { running: self.running, ..Self::new(flags, self.size)? };
        Ok(())
    }
}
