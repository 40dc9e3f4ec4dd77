//! The screen of `watch`.

use std::collections::VecDeque;

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout,
    },
    style::{Style, Stylize},
    text::{Line, Text},
    widgets::{Row, Table},
};

use super::sampler::Tick;
use crate::cli::{describe, text};

const MESSAGES_SHOWN: usize = 5;

#[derive(Default)]
pub struct Dashboard {
    tick: Option<Tick>,
    messages: VecDeque<String>,
}

impl Dashboard {
    pub fn update(&mut self, mut tick: Tick) {
        self.messages.extend(tick.messages.drain(..));
        self.messages.drain(..self.messages.len().saturating_sub(MESSAGES_SHOWN));
        self.tick = Some(tick);
    }

    pub fn draw(&self, frame: &mut Frame) {
        let Some(tick) = &self.tick else {
            return frame.render_widget("Measuring...", frame.area());
        };
        let summary = summary(tick);
        let heights = [
            Length(summary.height() as u16),
            Fill(1),
            Length(self.messages.len() as u16),
            Length(1),
        ];
        let [top, middle, log, bottom] = Layout::vertical(heights).areas(frame.area());
        frame.render_widget(summary, top);
        frame.render_widget(sources(tick), middle);
        frame.render_widget(Text::from_iter(self.messages.iter().map(String::as_str)).dim(), log);
        frame.render_widget("q quits, and the limit stays in force".dim(), bottom);
    }
}

fn summary(tick: &Tick) -> Text<'static> {
    let verdict = |name: &str, recent, total: u64| {
        let (packets, bits) = (
            text::rate(tick.packet_rate(recent), "pps"),
            text::rate(tick.bit_rate(recent), "bit/s"),
        );
        Line::from(format!(
            "{name:<11}{packets:>11}{bits:>15}{:>18} packets in all",
            text::count(total)
        ))
    };
    let dropped = if tick.policy.dry_run { "would drop" } else { "dropped" };
    let mut summary = Text::from(vec![
        Line::from(format!(
            "{} ({}): {}",
            tick.interface,
            tick.mode,
            describe::summary(&tick.policy)
        ))
        .bold(),
        Line::default(),
        verdict("passed", tick.recent.counts.passed, tick.total.passed.packets).green(),
        verdict(dropped, tick.recent.counts.dropped, tick.total.dropped.packets).red(),
        Line::default(),
    ]);
    if let Some(advice) = tick.advice() {
        summary.extend(advice.lines().chain([""]).map(|line| Line::from(line.to_owned()).yellow()));
    }
    summary
}

fn sources(tick: &Tick) -> Table<'static> {
    let row = |name: String, rates: [String; 2]| {
        Row::new(
            [Line::from(name)]
                .into_iter()
                .chain(rates.map(|rate| Line::from(rate).right_aligned())),
        )
    };
    let rows = tick.recent.sources.iter().map(|entry| {
        let rates = [entry.counts.passed, entry.counts.dropped]
            .map(|traffic| text::rate(tick.packet_rate(traffic), "pps"));
        let style =
            if entry.counts.dropped.packets > 0 { Style::new().red() } else { Style::new() };
        row(entry.source.to_string(), rates).style(style)
    });
    Table::new(rows, [Length(43), Length(12), Length(12)])
        .header(row("SOURCE".into(), ["PASSED".into(), "DROPPED".into()]).reversed())
}
