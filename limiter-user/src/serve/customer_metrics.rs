//! Each customer's usage, in the Prometheus text format.
//!
//! The lines are written directly. A registry would take over a gigabyte for 100,000 customers.

use std::fmt::Write;

use anyhow::Result;

use super::monitor::Snapshots;
use crate::stats::Counts;

pub fn append(text: &mut String, snapshots: &Snapshots) -> Result<()> {
    let mut usages = Vec::new();
    for (interface, snapshot) in snapshots {
        let Some(state) = snapshot.as_ref().map(|snapshot| &snapshot.tick.attachment.state) else {
            continue;
        };
        // A gap is better than figures that lack the earlier usage, and `status` says why.
        if state.policy().customers.is_some()
            && let Ok(reading) = state.read_usage()
        {
            usages.push((escaped(interface), state.policy(), reading.usage));
        }
    }
    for (unit, help) in [("bytes", "Bytes"), ("packets", "Packets")] {
        let name = format!("limiter_customer_{unit}_total");
        writeln!(text, "# HELP {name} {help} seen, by customer\n# TYPE {name} counter")?;
        for (interface, policy, by_name) in &usages {
            for customer in policy.account_names() {
                let usage = by_name.of(customer);
                let customer = escaped(customer);
                for (way, Counts { passed, dropped }) in [("down", usage.down), ("up", usage.up)] {
                    for (verdict, traffic) in [("dropped", dropped), ("passed", passed)] {
                        let count = if unit == "bytes" { traffic.bytes } else { traffic.packets };
                        writeln!(
                            text,
                            r#"{name}{{customer="{customer}",direction="{way}",interface="{interface}",verdict="{verdict}"}} {count}"#
                        )?;
                    }
                }
            }
        }
    }
    Ok(())
}

/// No name has a line end in it.
fn escaped(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', "\\\"")
}
