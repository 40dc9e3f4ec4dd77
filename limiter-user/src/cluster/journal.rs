//! What one node logs, without repeating itself.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use crate::logging::Log;

/// A state that changes more often than this is not logged each time.
const QUIET: Duration = Duration::from_secs(1);

/// Single events: how many are logged in each period, and how often the same one is.
const MOST_EVENTS: usize = 100;
const EVENT_PERIOD: Duration = Duration::from_secs(600);

pub struct Journal {
    log: Log,
    interface: String,
    state: Option<String>,
    next_state: Instant,
    events: BTreeSet<String>,
    events_since: Instant,
}

impl Journal {
    pub fn new(log: Log, interface: &str) -> Self {
        let interface = interface.escape_debug().to_string();
        let now = Instant::now();
        Self { log, interface, state: None, next_state: now, events: [].into(), events_since: now }
    }

    /// Logs it if it has changed.
    pub fn state(&mut self, state: String) {
        if self.state.as_ref() != Some(&state) && Instant::now() >= self.next_state {
            self.say(&state);
            self.state = Some(state);
            self.next_state = Instant::now() + QUIET;
        }
    }

    /// [`Self::state`], where a calm is worth a line only after a fault.
    pub fn fault(&mut self, fault: Option<String>) {
        if fault.is_some() || self.state.is_some() {
            self.state(fault.unwrap_or_else(|| "bans are shared again".into()));
        }
    }

    pub fn once(&mut self, event: String) {
        if self.events_since.elapsed() > EVENT_PERIOD {
            self.events = [].into();
            self.events_since = Instant::now();
        }
        if self.events.len() < MOST_EVENTS && !self.events.contains(&event) {
            self.say(&event);
            self.events.insert(event);
        }
    }

    /// On one line. What Redis answers may hold anything.
    fn say(&self, text: &str) {
        let line = text.replace("\n ", ";").replace(char::is_control, "\u{fffd}");
        (self.log)(format_args!("{}: {line}", self.interface));
    }
}
