//! One line a tick, for pipes and logs.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::sampler::{Tick, Ticks};
use crate::{cli::text, stats::Counts};

const SOURCES_IN_JSON: usize = 10;

pub async fn print(
    out: &mut dyn Write,
    mut ticks: Ticks,
    json: bool,
    count: Option<u64>,
) -> Result<()> {
    for _ in 0..count.unwrap_or(u64::MAX) {
        let Some(tick) = ticks.recv().await.transpose()? else { break };
        for message in &tick.messages {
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
    let mut line = format!(
        "{} {} passed {}, {} {}",
        humantime::format_rfc3339_seconds(tick.time),
        tick.interface,
        rates(tick.recent.counts.passed),
        if tick.policy.dry_run { "would drop" } else { "dropped" },
        rates(tick.recent.counts.dropped),
    );
    if let Some(worst) =
        tick.recent.sources.first().filter(|worst| worst.counts.dropped.packets > 0)
    {
        line += &format!(", worst {} at {}", worst.source, rates(worst.counts.dropped));
    }
    if let Some(advice) = tick.advice() {
        line += &format!(". {}", advice.replace('\n', " "));
    }
    line
}

fn as_json(tick: &Tick) -> Value {
    let rate =
        |traffic| json!({ "packets": tick.packet_rate(traffic), "bits": tick.bit_rate(traffic) });
    let rates =
        |counts: Counts| json!({ "passed": rate(counts.passed), "dropped": rate(counts.dropped) });
    let sources = tick.recent.sources.iter().take(SOURCES_IN_JSON);
    json!({
        "time": humantime::format_rfc3339_millis(tick.time).to_string(),
        "interface": tick.interface.name,
        "dry_run": tick.policy.dry_run,
        "passed": tick.total.passed,
        "dropped": tick.total.dropped,
        "per_second": rates(tick.recent.counts),
        "sources": sources.map(|entry| json!({ "source": entry.source, "per_second": rates(entry.counts) })).collect::<Vec<_>>(),
        "advice": tick.advice(),
        "table": tick.pressure,
    })
}
