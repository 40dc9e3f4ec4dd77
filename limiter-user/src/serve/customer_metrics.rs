//! Each customer's usage, in the Prometheus text format.
//!
//! The lines are written directly. A registry would take over a gigabyte for 100,000 customers.

use std::fmt::Write;

use anyhow::Result;

use super::monitor::Snapshots;
use crate::stats::{Counts, Usage};

pub fn append(text: &mut String, snapshots: &Snapshots) -> Result<()> {
    let mut usages = Vec::new();
    for (interface, snapshot) in snapshots {
        if let Some(snapshot) = snapshot {
            usages.push((escaped(interface), Usage::of_each(&snapshot.tick.attachment.state)?));
        }
    }
    for (unit, help) in [("bytes", "Bytes"), ("packets", "Packets")] {
        let name = format!("limiter_customer_{unit}_total");
        writeln!(text, "# HELP {name} {help} seen, by customer\n# TYPE {name} counter")?;
        for (interface, rows) in &usages {
            for (customer, usage) in rows {
                let customer = escaped(customer.name);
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
