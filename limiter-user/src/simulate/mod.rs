//! One source under one limit, on a clock that the user moves.

mod picture;

use std::{
    collections::VecDeque,
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use limiter_common::{layout::counters::Reason, pipeline::Verdict};
pub use picture::svg;

use crate::{
    offline::Engine,
    plan::RuleId,
    policy::{Direction, Limit, Policy},
    replay::CapturedFrame,
    stats::{BucketStatus, Totals},
};

/// An ECN-capable datagram from 192.0.2.7, up to the end of its IP header.
const REQUEST: [u8; 20] = [0x45, 2, 0, 0, 0, 0, 0, 0, 64, 17, 0, 0, 192, 0, 2, 7, 192, 0, 2, 1];
const SOURCE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 7));

/// The sizes that a request can have.
pub const SIZES: std::ops::RangeInclusive<u32> = REQUEST.len() as u32..=1 << 20;

#[derive(Clone, Copy)]
pub struct Event {
    pub time: Duration,
    /// What became of the request, unless this is only time passing.
    pub outcome: Option<(Verdict, Reason)>,
    /// How long the request waits in the queue.
    pub delay: Option<Duration>,
    /// The balance afterwards.
    pub tokens: f64,
}

impl Event {
    pub fn accepted(&self) -> Option<bool> {
        self.outcome.map(|(verdict, _)| verdict == Verdict::Pass)
    }
}

/// A corner of the graph. The balance runs straight from one to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub seconds: f64,
    pub tokens: f64,
    pub is_refusal: bool,
}

/// How many of the latest events and changes a run keeps.
#[derive(Clone, Copy)]
pub struct Memory {
    pub events: usize,
    pub changes: usize,
}

pub struct Run {
    engine: Engine,
    memory: Memory,
    pub limit: Limit,
    pub now: Duration,
    pub events: VecDeque<Event>,
    changes: VecDeque<Change>,
    pub accepted: u64,
    pub refused: u64,
}

impl Run {
    /// `policy` has one rule of one limit.
    pub fn new(policy: Policy, memory: Memory) -> Self {
        let limit = policy.rules[0].limits[0].clone();
        let mut run = Self {
            engine: Engine::new(policy, 8),
            memory,
            limit,
            now: Duration::ZERO,
            events: VecDeque::new(),
            changes: VecDeque::new(),
            accepted: 0,
            refused: 0,
        };
        run.plot(false);
        run
    }

    pub fn request(&mut self, size: u32) {
        self.plot(false);
        let before = Totals::read(self.engine.view().cpus);
        let verdict =
            self.engine.send(self.now.as_nanos() as u64, &CapturedFrame::raw_ip(&REQUEST, size));
        let counted = Totals::read(self.engine.view().cpus).since(&before);
        let reason = counted.reasons().find(|(_, traffic)| traffic.packets > 0);
        *if verdict == Verdict::Pass { &mut self.accepted } else { &mut self.refused } += 1;
        self.plot(verdict == Verdict::Drop);
        self.log(reason.map(|(reason, _)| (verdict, reason)), counted.mean_delay());
    }

    pub fn advance_to(&mut self, time: Duration) {
        const INSTANT: Duration = Duration::from_nanos(1);
        while let Some(wait) = self.status().bends_in.filter(|wait| *wait <= time - self.now) {
            // A sliding window gains a whole token in an instant, so both sides of a bend are plotted.
            for step in [wait - INSTANT, INSTANT] {
                self.now += step;
                self.plot(false);
            }
        }
        self.now = time;
    }

    /// Logs the balance at a time when nothing is sent.
    pub fn note_idle(&mut self) {
        self.log(None, None);
    }

    pub fn tokens(&self) -> f64 {
        self.status().balance
    }

    /// The changes that are remembered, and then the present.
    pub fn graph(&self) -> impl Iterator<Item = Change> {
        self.changes.iter().copied().chain([self.present(false)])
    }

    /// The lowest and the highest balance that a graph has to show.
    pub fn span_of_tokens(&self) -> [f64; 2] {
        [self.graph().map(|change| change.tokens).fold(0.0, f64::min), self.limit.capacity() as f64]
    }

    fn status(&self) -> BucketStatus {
        let view = self.engine.view();
        let rule = RuleId::named(Direction::Ingress, &view.policy.rules[0].name);
        view.buckets(&rule, SOURCE, 0, self.now.as_nanos() as u64).remove(0)
    }

    fn present(&self, is_refusal: bool) -> Change {
        Change { seconds: self.now.as_secs_f64(), tokens: self.tokens(), is_refusal }
    }

    fn plot(&mut self, is_refusal: bool) {
        let change = self.present(is_refusal);
        let is_repeat = |last: &Change| {
            (change.seconds - last.seconds) < 1e-6 && (change.tokens - last.tokens).abs() < 1e-3
        };
        if !self.changes.back().is_some_and(is_repeat) {
            remember(&mut self.changes, change, self.memory.changes);
        } else if let Some(last) = self.changes.back_mut() {
            *last = Change { is_refusal: is_refusal || last.is_refusal, ..change };
        }
    }

    fn log(&mut self, outcome: Option<(Verdict, Reason)>, delay: Option<Duration>) {
        let event = Event { time: self.now, outcome, delay, tokens: self.tokens() };
        remember(&mut self.events, event, self.memory.events);
    }
}

fn remember<T>(latest: &mut VecDeque<T>, item: T, most: usize) {
    if latest.len() == most {
        latest.pop_front();
    }
    latest.push_back(item);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::policy_from_flags;

    fn run(flags: &str) -> Run {
        Run::new(
            policy_from_flags(Policy::default(), flags).unwrap(),
            Memory { events: 200, changes: 400 },
        )
    }

    fn corners(run: &Run) -> Vec<(f64, f64)> {
        run.graph().map(|change| ((change.seconds * 1e3).round() / 1e3, change.tokens)).collect()
    }

    #[test]
    fn the_graph_falls_straight_down_and_rises_straight_to_the_cap() {
        let mut run = run("--rate 2/s --capacity 5 --cost 2");
        run.request(100);
        run.advance_to(Duration::from_secs(4));
        assert_eq!(corners(&run), [(0.0, 5.0), (0.0, 3.0), (1.0, 5.0), (4.0, 5.0)]);
    }

    #[test]
    fn the_graph_of_a_window_rises_in_steps() {
        let mut run = run("--meter sliding-window --rate 3/10s");
        run.request(100);
        run.advance_to(Duration::from_secs(11));
        assert_eq!(corners(&run), [(0.0, 3.0), (0.0, 2.0), (10.0, 2.0), (10.0, 3.0), (11.0, 3.0)]);
    }

    #[test]
    fn the_totals_cover_what_the_log_and_the_graph_have_forgotten() {
        let mut run = run("--rate 1/s --capacity 1");
        for half_seconds in 0..1000 {
            run.advance_to(Duration::from_millis(500 * half_seconds));
            run.request(100);
        }
        assert_eq!((run.accepted, run.refused), (500, 500));
        assert_eq!((run.events.len(), run.changes.len()), (200, 400));
    }
}
