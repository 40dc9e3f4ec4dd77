//! The dashboard's lists.

use limiter_common::layout::counters::FIRST_DROP;
use ratatui::{
    layout::Constraint::{Fill, Length},
    style::{Style, Stylize},
    text::Line,
    widgets::{HighlightSpacing, Row, Table},
};

use super::{
    controls::{Dashboard, Tab},
    query::Order,
};
use crate::{
    cli::{describe, text},
    policy::Rate,
    stats::{NodeLoad, Rates, Reading, Senders, SourceCounts, Tick, Traffic, Usage, reason_text},
};

pub fn rate(per_second: f64, in_bits: bool) -> String {
    text::rate(per_second, if in_bits { "bit/s" } else { "pps" })
}

pub fn table(tab: Tab, tick: &Tick, dashboard: &Dashboard) -> Table<'static> {
    let in_bits = dashboard.query.in_bits;
    let rate = |traffic| {
        rate(if in_bits { tick.bit_rate(traffic) } else { tick.packet_rate(traffic) }, in_bits)
    };
    let sum = |traffic: Traffic| {
        if in_bits { text::bytes(traffic.bytes) } else { text::count(traffic.packets) }
    };
    match tab {
        Tab::Sources if dashboard.has_victims() => sources_by_blame(tick, dashboard),
        Tab::Sources => {
            let rows = dashboard.sources.iter().filter_map(|reading| {
                let passed = reading.counts.passed;
                let dropped = reading.counts.dropped;
                let cells = [
                    name_of(&reading.named()?, dashboard),
                    rate(passed),
                    rate(dropped),
                    balance(reading),
                ];
                Some(row(cells, dropped.packets > 0))
            });
            let columns = [
                ("SOURCE", Order::Address),
                ("PASSED", Order::Passed),
                ("DROPPED", Order::Dropped),
                ("BALANCE", Order::Balance),
            ];
            let mark = |order| if order == dashboard.query.order { "*" } else { "" };
            // The rest of 80 columns holds the longest IPv6 prefix.
            list(columns.map(|(name, order)| format!("{}{name}", mark(order))), &[12, 12, 8], rows)
        }
        Tab::Customers => customers(tick, dashboard),
        Tab::Network => nodes(tick),
        Tab::Traffic => traffic(tick, in_bits),
        Tab::Rules => {
            let rows = tick.recent.rules.iter().zip(&tick.total.rules).map(|(now, total)| {
                let passed = now.counts.passed;
                let dropped = now.counts.dropped;
                row(
                    [now.label(), rate(passed), rate(dropped), sum(total.counts.dropped)],
                    dropped.packets > 0,
                )
            });
            list(["RULE", "PASSED", "DROPPED", "DROPPED IN ALL"], &[12, 12, 17], rows)
        }
        Tab::Reasons => {
            let mut reasons: Vec<_> =
                tick.total.totals.reasons().filter(|(_, total)| total.packets > 0).collect();
            reasons.sort_by_key(|(reason, _)| (*reason as u8) < FIRST_DROP);
            let rows = reasons.into_iter().map(|(reason, total)| {
                let is_drop = reason as u8 >= FIRST_DROP;
                let name =
                    format!("{}: {}", if is_drop { "drop" } else { "pass" }, reason_text(reason).1);
                row([name, rate(tick.recent.totals.of(reason)), sum(total)], is_drop)
            });
            list(["REASON", "NOW", "IN ALL"], &[12, 15], rows)
        }
        Tab::Bans => {
            let rows = dashboard.bans.iter().map(|ban| {
                let origins: Vec<_> = ban.each().map(|one| one.origin()).collect();
                let term = Line::from(describe::ban_term(ban)).right_aligned();
                Row::new([ban.source.to_string().into(), term, origins.join(", ").into()])
            });
            let longest = dashboard.bans.iter().map(|ban| ban.source.to_string().len()).max();
            list(["BANNED", "TIME LEFT", ""], &[], rows).widths([
                Length(longest.unwrap_or(0).max(15) as u16),
                Length(14),
                Fill(1),
            ])
        }
    }
}

fn traffic(tick: &Tick, in_bits: bool) -> Table<'static> {
    /// A flood on many ports has thousands.
    const MOST_PARTS: usize = 200;
    let figure = |rates: Rates| rate(if in_bits { rates.bits } else { rates.packets }, in_bits);
    let rows = tick.traffic.iter().take(MOST_PARTS).map(|part| {
        let name = part.traffic.clone();
        let sizes = part.sizes.clone();
        let cells =
            [name, sizes, figure(part.passed), figure(part.dropped), rate(part.usual, false)];
        row(cells, part.dropped.packets > 0.0)
    });
    list(["INCOMING", "BYTES", "PASSED", "DROPPED", "USUAL"], &[9, 12, 12, 11], rows)
}

fn customers(tick: &Tick, dashboard: &Dashboard) -> Table<'static> {
    let rows = dashboard.customers.iter().map(|customer| {
        load(tick, customer.name.clone(), customer.recent, [&customer.down_plan, &customer.up_plan])
    });
    list(["CUSTOMER", "DOWN", "OF PLAN", "UP", "OF PLAN", "DROPPED"], &[12, 7, 12, 7, 10], rows)
}

fn nodes(tick: &Tick) -> Table<'static> {
    let rows = tick.nodes.iter().map(|NodeLoad { node, depth, recent, .. }| {
        load(tick, format!("{}{}", "  ".repeat(*depth), node.name), *recent, [&node.down, &node.up])
    });
    list(["NODE", "DOWN", "FULL", "UP", "FULL", "DROPPED"], &[12, 5, 12, 5, 10], rows)
}

/// Always in bits, as plans are.
fn load(tick: &Tick, name: String, usage: Usage, [most_down, most_up]: [&Rate; 2]) -> Row<'static> {
    let [[down, of_down], [up, of_up]] =
        [(usage.down, most_down), (usage.up, most_up)].map(|(counts, most)| {
            let bits = tick.bit_rate(counts.passed);
            let Traffic { packets, bytes } = counts.passed;
            // Rates count the link's framing, and usage does not.
            let mean_size = bytes.checked_div(packets).unwrap_or(0) as u32;
            let framing = u64::from(tick.policy().framing().size_of(mean_size, 1) - mean_size);
            let on_the_line = tick.bit_rate(Traffic { packets, bytes: bytes + packets * framing });
            let share = format!("{:.0}%", on_the_line / 8.0 / most.per_second() * 100.0);
            [rate(bits, true), if most.is_zero() { "-".into() } else { share }]
        });
    let dropped = usage.both_ways().dropped;
    row(
        [name, down, of_down, up, of_up, rate(tick.packet_rate(dropped), false)],
        dropped.packets > 0,
    )
}

/// The source, and then its customer if it has one.
fn name_of(source: &SourceCounts, dashboard: &Dashboard) -> String {
    dashboard.names.of(source.source).map_or(source.to_string(), |name| format!("{source} {name}"))
}

/// The sources, with the drops that they caused apart from those that they did not.
fn sources_by_blame(tick: &Tick, dashboard: &Dashboard) -> Table<'static> {
    /// What is left of 80 columns beside figures with units.
    const LONGEST_NAME: usize = 31;
    let in_bits = dashboard.query.in_bits;
    let view = tick.attachment.state.view();
    let are_known_to_blame = tick.floods.iter().any(|flood| flood.senders == Senders::Known);
    let named = dashboard.sources.iter().filter_map(|reading| {
        let source = reading.named()?;
        let is_known = !view.known_ttls(source.source, source.direction).is_empty();
        let is_victim = reading.collateral_packets > 0 && reading.own_drops().packets == 0;
        let standing = match is_known {
            true if is_victim && !are_known_to_blame => " victim",
            true => " known",
            false => "",
        };
        Some((format!("{}{standing}", name_of(&source, dashboard)), reading))
    });
    let named: Vec<_> = named.collect();
    let has_units = named.iter().all(|(name, _)| name.len() <= LONGEST_NAME);
    let figure = |traffic| {
        let amount = if in_bits { tick.bit_rate(traffic) } else { tick.packet_rate(traffic) };
        if has_units { rate(amount, in_bits) } else { text::short(amount) }
    };
    let rows = named.into_iter().map(|(name, reading)| {
        let own = reading.own_drops();
        let collateral = reading.collateral_drops();
        let [passed, lost, suffered] = [reading.counts.passed, own, collateral].map(figure);
        let row = row([name, passed, lost, suffered, balance(reading)], own.packets > 0);
        if own.packets == 0 && collateral.packets > 0 { row.yellow() } else { row }
    });
    let mark =
        |name, order| format!("{}{name}", if order == dashboard.query.order { "*" } else { "" });
    let header = [
        mark("SOURCE", Order::Address),
        mark("PASSED", Order::Passed),
        mark(if has_units { "OWN DROPS" } else { "OWN" }, Order::Dropped),
        "COLLATERAL".into(),
        mark("BALANCE", Order::Balance),
    ];
    list(header, if has_units { &[12, 12, 12, 8] } else { &[7, 7, 10, 8] }, rows)
}

fn balance(reading: &Reading) -> String {
    if reading.balance.is_finite() {
        text::short(reading.balance.floor().into())
    } else {
        "-".into()
    }
}

/// A name, then figures.
fn row<const N: usize>(cells: [impl Into<String>; N], is_dropping: bool) -> Row<'static> {
    let mut lines = cells.into_iter().map(|cell| Line::from(cell.into()));
    let row = Row::new(lines.next().into_iter().chain(lines.map(Line::right_aligned)));
    if is_dropping { row.red() } else { row }
}

fn list<const N: usize>(
    header: [impl Into<String>; N],
    widths: &[u16],
    rows: impl Iterator<Item = Row<'static>>,
) -> Table<'static> {
    Table::new(rows, [Fill(1)].into_iter().chain(widths.iter().copied().map(Length)))
        .header(row(header, false).reversed())
        .highlight_symbol(">")
        .highlight_spacing(HighlightSpacing::Always)
        .row_highlight_style(Style::new().bold())
}
