//! One line a tick, for pipes and logs.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    feed::Ticks,
    query::{Order, Query},
};
use crate::{
    cli::{describe, flood, text},
    stats::{ActiveCustomer, ClusterReport, Counts, Tick},
};

const SOURCES_IN_JSON: usize = 10;

pub async fn print(
    out: &mut dyn Write,
    mut ticks: Ticks,
    json: bool,
    count: Option<u64>,
) -> Result<()> {
    for _ in 0..count.unwrap_or(u64::MAX) {
        let Some((tick, messages)) = ticks.recv().await.transpose()? else { break };
        for message in &messages {
            text::to_stderr(format_args!("kernel: {message}"));
        }
        match json {
            true => text::json(out, &as_json(&tick))?,
            false => writeln!(out, "{}", as_text(&tick))?,
        }
    }
    Ok(())
}

fn as_text(tick: &Tick) -> String {
    let rates = |traffic| {
        format!(
            "{} ({})",
            text::rate(tick.packet_rate(traffic), "pps"),
            text::rate(tick.bit_rate(traffic), "bit/s")
        )
    };
    let verdicts = tick
        .verdicts(tick.recent.counts)
        .map(|(name, traffic)| format!("{name} {}", rates(traffic)));
    let time = humantime::format_rfc3339_seconds(tick.time);
    let mut line = format!("{time} {} {}", tick.attachment.interface, verdicts.join(", "));
    if let Some(worst) = tick.sources.worst(1).pop().filter(|worst| worst.own_drops().packets > 0) {
        line += &format!(", worst {worst} at {}", rates(worst.own_drops()));
    }
    if tick.recent.would_drop.packets > 0 {
        line += &format!(", a dry run would drop {}", rates(tick.recent.would_drop));
    }
    if let Some(busiest) = busiest_customers(tick).first() {
        let passed = busiest.recent.both_ways().passed;
        line += &format!(", busiest customer {} at {}", busiest.name, rates(passed));
    }
    if let Some(mean) = tick.recent.totals.mean_delay() {
        line += &format!(
            ", delayed {} by {}",
            rates(tick.recent.delayed.traffic),
            text::duration(mean)
        );
    }
    if let Some(report) = ClusterReport::of(&tick.attachment.state) {
        line += &format!("; cluster: {}", describe::cluster(report));
    }
    for flood in &tick.floods {
        line += &format!("; {}", flood::sentence(flood));
    }
    if let Some(advice) = &tick.damage {
        line += &format!(". {}", advice.replace('\n', " "));
    }
    line
}

fn busiest_customers(tick: &Tick) -> Vec<ActiveCustomer> {
    Query { order: Order::Passed, ..Query::default() }.run_on_customers(&tick.customers)
}

fn as_json(tick: &Tick) -> Value {
    let rate =
        |traffic| json!({ "packets": tick.packet_rate(traffic), "bits": tick.bit_rate(traffic) });
    let rates =
        |counts: Counts| json!({ "passed": rate(counts.passed), "dropped": rate(counts.dropped) });
    let sources = tick.sources.worst(SOURCES_IN_JSON).into_iter().map(|entry| {
        let mut per_second = rates(entry.counts);
        per_second["blameless"] = rate(entry.counts.dropped.since(entry.own_drops()));
        json!({ "source": entry.source, "direction": entry.direction, "per_second": per_second })
    });
    let customers = busiest_customers(tick).into_iter().take(SOURCES_IN_JSON).map(|customer| {
        json!({ "name": customer.name, "per_second": { "down": rates(customer.recent.down), "up": rates(customer.recent.up) } })
    });
    json!({
        "time": humantime::format_rfc3339_millis(tick.time).to_string(),
        "interface": tick.attachment.interface.name,
        "dry_run": tick.policy().dry_run,
        "passed": tick.total.counts.passed,
        "dropped": tick.total.counts.dropped,
        "would_drop": tick.total.would_drop,
        "per_second": rates(tick.recent.counts),
        "sources": sources.collect::<Vec<_>>(),
        "customers": customers.collect::<Vec<_>>(),
        "delayed": { "per_second": rate(tick.recent.delayed.traffic), "mean_seconds": tick.recent.delayed.mean_seconds },
        "queue": tick.queue,
        "cluster": ClusterReport::of(&tick.attachment.state),
        "traffic": tick.traffic.iter().take(SOURCES_IN_JSON).collect::<Vec<_>>(),
        "floods": tick.floods,
        "advice": tick.advice(),
        "table": tick.pressure,
    })
}
