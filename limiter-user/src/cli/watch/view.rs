//! The screen of `watch`.

use std::time::Duration;

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::{Color, Stylize},
    text::{Line, Span, Text},
    widgets::{Block, Clear, Paragraph, RenderDirection, Sparkline, TableState, Wrap},
};

use super::{
    controls::{Dashboard, Mode, Tab},
    panels,
};
use crate::{
    attachment::Queue,
    cli::{describe, flood, text},
    stats::{ClusterReport, Tick},
};

/// From this width on, the reasons stand beside the other lists.
const WIDE: u16 = 150;

/// The title, the tabs, the footer, and a header with seven rows.
const KEPT_FOR_THE_LIST: u16 = 11;

pub fn draw(frame: &mut Frame, dashboard: &Dashboard) {
    let Some(tick) = &dashboard.tick else {
        return frame.render_widget("Measuring...", frame.area());
    };
    let notes = notes(tick, dashboard);
    // The graphs give way to a flood's lines before the list does.
    let spare = frame.area().height.saturating_sub(notes.height() as u16 + KEPT_FOR_THE_LIST);
    let graph_height = (frame.area().height * 3 / 10).min(14).min(spare.max(3));
    let heights = [
        Length(1),
        Length(graph_height),
        Length(notes.height() as u16),
        Length(1),
        Fill(1),
        Length(1),
    ];
    let [title, graphs, status, tabs, list, footer] = Layout::vertical(heights).areas(frame.area());

    let attachment = &tick.attachment;
    let heading = format!(
        "{} ({}): {}",
        attachment.interface,
        attachment.mode,
        describe::outline(tick.policy())
    );
    frame.render_widget(heading.bold(), title);
    draw_graphs(frame, graphs, tick, dashboard);
    frame.render_widget(notes, status);
    frame.render_widget(tab_line(tick, dashboard), tabs);

    let is_split = list.width >= WIDE && dashboard.tab != Tab::Reasons;
    let [main, side] = Layout::horizontal([Fill(4), Fill(if is_split { 3 } else { 0 })])
        .spacing(u16::from(is_split) * 2)
        .areas(list);
    let mut cursor = TableState::new().with_selected(dashboard.selected());
    frame.render_stateful_widget(panels::table(dashboard.tab, tick, dashboard), main, &mut cursor);
    frame.render_widget(panels::table(Tab::Reasons, tick, dashboard), side);

    let hint = Span::from(dashboard.hint());
    let is_prompt = matches!(dashboard.mode, Mode::Searching | Mode::Banning(..));
    frame.render_widget(if is_prompt { hint.bold() } else { hint.dim() }, footer);
    if let Mode::Reading(text, scrolled) = &dashboard.mode {
        let paragraph =
            Paragraph::new(text.as_str()).wrap(Wrap { trim: false }).scroll((*scrolled, 0));
        frame.render_widget(Clear, tabs.union(list));
        frame.render_widget(paragraph.block(Block::bordered()), tabs.union(list));
    }
}

/// Side by side and each on its own scale, as a flood would flatten what passes.
fn draw_graphs(frame: &mut Frame, area: Rect, tick: &Tick, dashboard: &Dashboard) {
    let in_bits = dashboard.query.in_bits;
    let areas = Layout::horizontal([Fill(1); 2]).areas::<2>(area);
    for (verdict, (name, total)) in tick.verdicts(tick.total.counts).into_iter().enumerate() {
        let shown = dashboard.history.iter().take(areas[verdict].width.saturating_sub(2).into());
        let rates: Vec<_> = shown.map(|rates| rates[verdict][usize::from(in_bits)]).collect();
        let peak = rates.iter().copied().fold(0.0, f64::max);
        let [packets, bits] = dashboard.history[0][verdict];
        let now = format!(" {name} {}, {} ", text::rate(packets, "pps"), text::rate(bits, "bit/s"));
        let sum =
            if in_bits { text::bytes(total.bytes) } else { text::short(total.packets as f64) };
        let scale = format!(" peak {}, {sum} in all ", panels::rate(peak, in_bits));
        let colour = [Color::Green, Color::Red][verdict];
        let graph = Sparkline::default()
            .data(rates.iter().map(|rate| (rate / peak * 1000.0) as u64))
            .direction(RenderDirection::RightToLeft)
            .block(Block::bordered().title(now.bold()).title_bottom(scale))
            .fg(colour);
        frame.render_widget(graph, areas[verdict]);
    }
}

fn notes(tick: &Tick, dashboard: &Dashboard) -> Text<'static> {
    let table = &tick.pressure;
    let mut notes = Text::from(flood_lines(tick, dashboard));
    notes.push_line(format!(
        "table: {}% of {} used, {} new a second, {} forgotten early",
        u64::from(table.used) * 100 / u64::from(table.slots),
        text::count(table.slots.into()),
        text::short(table.newcomers_per_second.round()),
        text::count(table.forgotten_early),
    ));
    if let Some(Queue { waiting, overflowed }) = tick.queue {
        notes.push_line(format!(
            "queue: {} delayed by {}, {} waiting, {} overflowed",
            text::rate(tick.packet_rate(tick.recent.delayed.traffic), "pps"),
            text::duration(tick.recent.totals.mean_delay().unwrap_or_default()),
            text::count(waiting),
            text::count(overflowed),
        ));
    }
    notes.extend(
        ClusterReport::of(&tick.attachment.state)
            .map(|report| format!("cluster: {}", describe::cluster(report))),
    );
    for warning in trial_lines(tick).iter().chain(&tick.damage) {
        notes.extend(warning.lines().map(|line| line.to_owned().yellow()));
    }
    notes.extend(dashboard.messages.iter().map(|message| message.clone().dim()));
    notes
}

/// What is on trial, and what that costs clients.
fn trial_lines(tick: &Tick) -> Vec<String> {
    let Some(left) = tick.attachment.state.trial_left() else { return Vec::new() };
    let trial = format!(
        "on trial: it comes undone in {}, unless it is confirmed",
        text::duration(Duration::from_secs(left.as_secs()))
    );
    let offered = tick.policy().rules.first().filter(|rule| rule.known == Some(false));
    let offered = offered.map(|rule| format!("the rule {}: {}", rule.name, rule.conditions()));
    let known =
        tick.known_passing.map_or("no known client is sending".into(), flood::known_passing);
    [Some(trial), offered, Some(known)].into_iter().flatten().collect()
}

/// One flood in full and a line for each of a few others, or else the one that ended last.
fn flood_lines(tick: &Tick, dashboard: &Dashboard) -> Vec<Line<'static>> {
    const OTHERS_NAMED: usize = 2;
    let offered = dashboard.offered();
    let Some(first) = offered.or(tick.ongoing_floods().min_by_key(|flood| flood.remedy.is_none()))
    else {
        let lines = dashboard.ended.iter().flat_map(|(ended, _)| flood::lines(ended));
        return lines.map(|line| line.green().into()).collect();
    };
    let styled = flood::lines(first).into_iter().enumerate().map(|(index, line)| match index {
        0 => line.red().bold().into(),
        _ if line.starts_with(flood::SIGNATURE) && offered.is_some() => {
            Line::from_iter([format!("  {line}").into(), "  r: a rule for it".dim()])
        }
        _ => format!("  {line}").into(),
    });
    let mut lines: Vec<Line> = styled.collect();
    let mut others = tick.ongoing_floods().filter(|flood| flood.serial != first.serial);
    lines.extend(
        others.by_ref().take(OTHERS_NAMED).map(|other| flood::headline(other).red().into()),
    );
    lines.extend(Some(others.count() as u64).filter(|count| *count > 0).map(|count| {
        let more = text::count_of(count, "more flood");
        let interface = &tick.attachment.interface;
        format!("and {more}: see `limiter status {interface} --verbose`").red().into()
    }));
    lines
}

fn tab_line(tick: &Tick, dashboard: &Dashboard) -> Line<'static> {
    let count = |number: usize| text::count(number as u64);
    let tabs = dashboard.tabs().into_iter().map(|tab| {
        let name = match tab {
            Tab::Sources => format!("Sources ({})", count(tick.sources.0.len())),
            Tab::Customers => format!("Customers ({})", count(tick.customers.len())),
            Tab::Traffic => "Traffic".into(),
            Tab::Network => "Network".into(),
            Tab::Rules => "Rules".into(),
            Tab::Reasons => "Reasons".into(),
            Tab::Bans => format!("Bans ({})", count(tick.bans.len())),
        };
        if tab == dashboard.tab { format!("[{name}] ").bold() } else { format!(" {name}  ").dim() }
    });
    let search = &dashboard.query.search;
    tabs.chain((!search.is_empty()).then(|| format!(" matching {search}").yellow())).collect()
}
