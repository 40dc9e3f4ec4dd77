//! The screen of `simulate`.

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::{Style, Stylize},
    symbols::Marker,
    text::{Line, Span, Text},
    widgets::{Axis, Block, Borders, Chart, Dataset, GraphType, Paragraph, Wrap},
};

use super::{
    controls::{FIELDS, Session},
    in_words, short,
};
use crate::simulate::Run;

/// A run shorter than this is drawn on an axis this long.
const SHORTEST_AXIS: f64 = 5.0;

pub fn draw(frame: &mut Frame, session: &Session) {
    let footer = footer(session);
    let heights = [Length(2), Fill(2), Fill(1), Length(footer.height() as u16)];
    let [top, graph, events, bottom] = Layout::vertical(heights).areas(frame.area());
    frame.render_widget(Text::from(vec![fields(session), totals(session)]), top);
    draw_graph(frame, graph, &session.run);
    frame.render_widget(log(session), events);
    frame.render_widget(Paragraph::new(footer).wrap(Wrap { trim: true }), bottom);
}

fn fields(session: &Session) -> Line<'static> {
    let spans = FIELDS.iter().enumerate().flat_map(|(position, (field, name))| {
        let value = match &session.editing {
            Some((at, text)) if *at == position && text.is_empty() => {
                session.value(*field).reversed()
            }
            Some((at, text)) if *at == position => format!("{text}_").underlined(),
            _ => session.value(*field).bold(),
        };
        [Span::from(format!("{name} ")), value, Span::from("   ")]
    });
    spans.chain([session.run.limit.meter.kind().to_string().dim()]).collect()
}

fn totals(session: &Session) -> Line<'static> {
    let run = &session.run;
    let state = if session.running.is_some() { "running" } else { "paused" };
    Line::from(vec![
        format!(
            "time {:.2} s, {state}   balance {:<9}",
            run.now.as_secs_f64(),
            short(run.tokens())
        )
        .into(),
        format!("accepted {}   ", run.accepted).green(),
        format!("refused {}", run.refused).red(),
    ])
}

fn draw_graph(frame: &mut Frame, area: Rect, run: &Run) {
    let points = |only_refusals: bool| -> Vec<_> {
        let changes = run.graph().filter(|change| change.is_refusal || !only_refusals);
        changes.map(|change| (change.seconds, change.tokens)).collect()
    };
    let balance = points(false);
    let refusals = points(true);
    let start = balance[0].0;
    let axis = |[low, high]: [f64; 2], unit: &str| {
        let labels = [low, (low + high) / 2.0, high]
            .map(|value| format!("{}{unit}", (value * 10.0).round() / 10.0));
        Axis::default().bounds([low, high]).labels(labels).dim()
    };
    let chart = Chart::new(vec![
        Dataset::default()
            .graph_type(GraphType::Line)
            .marker(Marker::Braille)
            .cyan()
            .data(&balance),
        Dataset::default().marker(Marker::Custom('x')).red().bold().data(&refusals),
    ]);
    let seconds = [start, run.now.as_secs_f64().max(start + SHORTEST_AXIS)];
    let block = Block::new().borders(Borders::TOP).title("Balance (x is a refusal) ");
    frame.render_widget(
        chart.block(block).x_axis(axis(seconds, " s")).y_axis(axis(run.span_of_tokens(), "")),
        area,
    );
}

fn log(session: &Session) -> Paragraph<'static> {
    let run = &session.run;
    let lines = run.events.iter().rev().skip(session.scrolled).map(|event| {
        let line = format!(
            "{:>9.2} s  {:<28}balance {}",
            event.time.as_secs_f64(),
            in_words(event, &run.limit),
            short(event.tokens)
        );
        Line::styled(
            line,
            match event.accepted() {
                Some(true) => Style::new().green(),
                Some(false) => Style::new().red(),
                None => Style::new().dim(),
            },
        )
    });
    let title = format!("Latest {} events ", run.events.len());
    Paragraph::new(Text::from_iter(lines)).block(Block::new().borders(Borders::TOP).title(title))
}

fn footer(session: &Session) -> Text<'static> {
    match (&session.problem, &session.editing) {
        (Some(problem), _) => Text::from(format!("{problem}\n ")).yellow(),
        (_, Some(_)) => {
            Text::from("Type a value.  Enter restarts the run with it  Tab next  Esc cancel").dim()
        }
        _ => {
            Text::from("space request  t +1 second  p run/pause  r reset  Tab edit  ↑↓ log  q quit")
                .dim()
        }
    }
}
