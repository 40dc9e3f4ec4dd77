//! The dashboard's state, and what each key does to it.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crossterm::event::KeyCode;

use super::query::Query;
use crate::{
    policy::{Period, Prefix},
    stats::{ActiveCustomer, BanReport, Flood, Names, Reading, Tick},
};

/// Ticks that the graphs remember: more than the widest terminal shows.
const HISTORY: usize = 400;
const MESSAGES_SHOWN: usize = 3;
const LONGEST_ENTRY: usize = 43;
const ENDING_SHOWN_FOR: Duration = Duration::from_secs(60);
const PAGE: isize = 10;
const USUAL_BAN: &str = "10m";

/// Each is laid out for every frame. A search finds the rest.
const MOST_BANS: usize = 10_000;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Tab {
    #[default]
    Sources,
    Rules,
    Reasons,
    Bans,
    Customers,
    Traffic,
    Network,
}

const TABS: [Tab; 7] =
    [Tab::Sources, Tab::Rules, Tab::Reasons, Tab::Bans, Tab::Customers, Tab::Traffic, Tab::Network];

#[derive(Default)]
pub enum Mode {
    #[default]
    Browsing,
    Searching,
    /// Holds its source, so that a tick in between cannot change who is banned.
    Banning(Prefix, String),
    /// A command's output, and the lines of it that are scrolled away.
    Reading(String, u16),
}

/// What a key asks of the world outside the dashboard.
pub enum Errand {
    Quit,
    Explain(Prefix),
    Ban(Prefix, Option<Period>),
    Unban(Prefix),
    Mitigate(Box<Flood>),
    Confirm,
    Revert,
}

/// Passed and dropped, each in packets and in bits a second.
pub type Rates = [[f64; 2]; 2];

#[derive(Default)]
pub struct Dashboard {
    pub tick: Option<Tick>,
    /// The latest first.
    pub history: VecDeque<Rates>,
    pub messages: VecDeque<String>,
    /// The last flood to have ended, and when.
    pub ended: Option<(Flood, Instant)>,
    pub query: Query,
    pub sources: Vec<Reading>,
    pub customers: Vec<ActiveCustomer>,
    pub names: Names,
    pub bans: Vec<BanReport>,
    pub tab: Tab,
    pub mode: Mode,
    pub cursor: usize,
    /// Once the cursor has been moved, it follows its source up and down the list.
    follows: bool,
}

impl Dashboard {
    pub fn update(&mut self, tick: Tick, messages: Vec<String>) {
        self.messages.extend(messages);
        self.messages.drain(..self.messages.len().saturating_sub(MESSAGES_SHOWN));
        let rates = |(_, traffic)| [tick.packet_rate(traffic), tick.bit_rate(traffic)];
        self.history.push_front(tick.verdicts(tick.recent.counts).map(rates));
        self.history.truncate(HISTORY);
        let ended = tick.floods.iter().find(|flood| flood.ended);
        let earlier = self.ended.take().filter(|(_, at)| at.elapsed() < ENDING_SHOWN_FOR);
        self.ended = ended.map(|flood| (flood.clone(), Instant::now())).or(earlier);
        if self.tick.is_none() && tick.policy().customers.is_some() {
            self.tab = Tab::Customers;
        }
        self.names = Names::among(&tick.customers);
        self.tick = Some(tick);
        if !self.tabs().contains(&self.tab) {
            self.turn_to(0);
        }
        self.relist();
    }

    pub fn tabs(&self) -> Vec<Tab> {
        let has_customers =
            self.tick.as_ref().is_some_and(|tick| tick.policy().customers.is_some());
        let has_nodes = self.tick.as_ref().is_some_and(|tick| !tick.nodes.is_empty());
        let is_shown = |tab: &Tab| match tab {
            Tab::Customers => has_customers,
            Tab::Network => has_nodes,
            _ => true,
        };
        TABS.into_iter().filter(is_shown).collect()
    }

    fn position(&self) -> usize {
        self.tabs().iter().position(|tab| *tab == self.tab).unwrap_or(0)
    }

    pub fn is_on_trial(&self) -> bool {
        self.tick.as_ref().is_some_and(|tick| tick.attachment.state.trial_left().is_some())
    }

    /// The flood that `r` is for.
    pub fn offered(&self) -> Option<&Flood> {
        Flood::to_mitigate(&self.tick.as_ref()?.floods).filter(|_| !self.is_on_trial())
    }

    pub fn press(&mut self, key: KeyCode) -> Option<Errand> {
        match (&mut self.mode, key) {
            (Mode::Browsing, _) => return self.command(key),
            (Mode::Reading(text, scrolled), KeyCode::Down) => {
                *scrolled = (*scrolled + 1).min(text.lines().count() as u16)
            }
            (Mode::Reading(_, scrolled), KeyCode::Up) => *scrolled = scrolled.saturating_sub(1),
            (Mode::Searching, KeyCode::Esc) => {
                self.mode = Mode::Browsing;
                return self.command(key);
            }
            (Mode::Reading(..), _) | (_, KeyCode::Esc) | (Mode::Searching, KeyCode::Enter) => {
                self.mode = Mode::Browsing
            }
            (Mode::Searching, _) => {
                edit(&mut self.query.search, key);
                self.relist();
            }
            (Mode::Banning(source, typed), KeyCode::Enter) => {
                let duration = match typed.as_str() {
                    "" => USUAL_BAN.parse().map(Some),
                    "forever" => Ok(None),
                    typed => typed.parse().map(Some),
                };
                match duration {
                    Ok(duration) => return Some(Errand::Ban(*source, duration)),
                    Err(problem) => self.show(format!("error: {problem}")),
                }
            }
            (Mode::Banning(_, typed), _) => edit(typed, key),
        }
        None
    }

    /// Whether sources are losing packets, or may be, through no fault of their own.
    pub fn has_victims(&self) -> bool {
        self.tick.as_ref().is_some_and(|tick| !tick.floods.is_empty())
            || self.sources.iter().any(|reading| reading.collateral_packets > 0)
    }

    /// The row under the cursor. Among victims, it rests on none unless it was put there.
    pub fn selected(&self) -> Option<usize> {
        let is_offender = |reading: &Reading| reading.own_drops().packets > 0;
        let is_withheld = self.tab == Tab::Sources
            && !self.follows
            && self.has_victims()
            && !self.sources.get(self.cursor).is_some_and(is_offender);
        (!is_withheld).then_some(self.cursor)
    }

    /// With nothing to say, it goes back to the lists.
    pub fn show(&mut self, text: String) {
        self.mode = if text.is_empty() { Mode::Browsing } else { Mode::Reading(text, 0) };
    }

    /// What to type, and the keys that work now.
    pub fn hint(&self) -> String {
        match &self.mode {
            Mode::Browsing if self.is_on_trial() => {
                "y keep the policy on trial  n revert it  Tab view  Enter explain  q quit".into()
            }
            Mode::Browsing => {
                "Tab view  s sort  / find  p pps/bits  Enter explain  b ban  u unban  q quit".into()
            }
            Mode::Searching => format!("Find: {}_  Enter keeps  Esc clears", self.query.search),
            Mode::Banning(source, typed) => {
                format!("Ban {source} for (1h, forever) [{USUAL_BAN}]: {typed}_")
            }
            Mode::Reading(..) => "Up and Down scroll  Any other key goes back".into(),
        }
    }

    fn command(&mut self, key: KeyCode) -> Option<Errand> {
        match key {
            KeyCode::Char('q') => return Some(Errand::Quit),
            KeyCode::Enter | KeyCode::Char('e') => return self.target().map(Errand::Explain),
            KeyCode::Char('u') => return self.target().map(Errand::Unban),
            KeyCode::Char('b') => self.mode = Mode::Banning(self.target()?, String::new()),
            KeyCode::Char('r') => return Some(Errand::Mitigate(self.offered()?.clone().into())),
            KeyCode::Char('y') if self.is_on_trial() => return Some(Errand::Confirm),
            KeyCode::Char('n') if self.is_on_trial() => return Some(Errand::Revert),
            KeyCode::Char('/') => self.mode = Mode::Searching,
            KeyCode::Tab | KeyCode::Right => self.turn_to(self.position() + 1),
            KeyCode::BackTab | KeyCode::Left => {
                self.turn_to(self.position() + self.tabs().len() - 1)
            }
            KeyCode::Char(digit @ '1'..='7') => {
                let wanted = TABS[digit as usize - '1' as usize];
                self.turn_to(self.tabs().iter().position(|tab| *tab == wanted)?)
            }
            KeyCode::Down | KeyCode::Char('j') => self.move_by(1),
            KeyCode::Up | KeyCode::Char('k') => self.move_by(-1),
            KeyCode::PageDown => self.move_by(PAGE),
            KeyCode::PageUp => self.move_by(-PAGE),
            KeyCode::End => self.move_by(isize::MAX),
            KeyCode::Home => self.turn_to(self.position()),
            KeyCode::Esc if !self.query.search.is_empty() => {
                self.requery(|query| query.search.clear())
            }
            KeyCode::Char('s') => self.requery(|query| query.order = query.order.next()),
            KeyCode::Char('p') => self.requery(|query| query.in_bits = !query.in_bits),
            _ => {}
        }
        None
    }

    fn requery(&mut self, change: impl FnOnce(&mut Query)) {
        change(&mut self.query);
        self.turn_to(self.position());
        self.relist();
    }

    fn turn_to(&mut self, position: usize) {
        let tabs = self.tabs();
        self.tab = tabs[position % tabs.len()];
        self.cursor = 0;
        self.follows = false;
    }

    fn move_by(&mut self, rows: isize) {
        // With nothing selected, the first step is onto the top row.
        let rows = if self.selected().is_none() && rows == 1 { 0 } else { rows };
        self.cursor =
            self.cursor.saturating_add_signed(rows).min(self.row_count().saturating_sub(1));
        self.follows = true;
    }

    fn relist(&mut self) {
        let (Some(tick), selected) = (&self.tick, self.source_at(self.cursor)) else { return };
        self.sources = self.query.run(&tick.sources);
        self.customers = self.query.run_on_customers(&tick.customers);
        let is_wanted = self.query.matcher(|ban: &&BanReport| Some(ban.source));
        self.bans = tick.bans.iter().filter(is_wanted).take(MOST_BANS).cloned().collect();
        let is_selected =
            |row: &usize| self.follows && selected.is_some() && self.source_at(*row) == selected;
        let last = self.row_count().saturating_sub(1);
        let found = (0..=last).find(is_selected);
        self.cursor = found.unwrap_or(self.cursor.min(last));
        // Whoever takes the row of a source that has gone was not chosen, and may be a victim.
        self.follows &= found.is_some() || !self.has_victims();
    }

    fn row_count(&self) -> usize {
        self.tick.as_ref().map_or(0, |tick| match self.tab {
            Tab::Sources => self.sources.len(),
            Tab::Rules => tick.total.rules.len(),
            Tab::Reasons => {
                tick.total.totals.reasons().filter(|(_, traffic)| traffic.packets > 0).count()
            }
            Tab::Bans => self.bans.len(),
            Tab::Customers => self.customers.len(),
            Tab::Traffic => tick.traffic.len(),
            Tab::Network => tick.nodes.len(),
        })
    }

    fn source_at(&self, row: usize) -> Option<Prefix> {
        match self.tab {
            Tab::Sources => self.sources.get(row)?.source(),
            Tab::Bans => self.bans.get(row).map(|ban| ban.source),
            Tab::Customers => self.customers.get(row)?.prefixes.first().copied(),
            Tab::Rules | Tab::Reasons | Tab::Traffic | Tab::Network => None,
        }
    }

    /// The selected source, or else one that was searched for and is not sending.
    fn target(&self) -> Option<Prefix> {
        self.selected()
            .and_then(|row| self.source_at(row))
            .or_else(|| Prefix::parse(&self.query.search))
    }
}

fn edit(text: &mut String, key: KeyCode) {
    match key {
        KeyCode::Char(character) if !character.is_control() && text.len() < LONGEST_ENTRY => {
            text.extend(character.to_lowercase())
        }
        KeyCode::Backspace => _ = text.pop(),
        _ => {}
    }
}
