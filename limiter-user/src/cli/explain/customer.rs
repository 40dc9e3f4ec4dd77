//! What `explain` says of an address's customer.

use std::io::{self, Write};

use crate::{
    cli::text,
    policy::{Customer, Per, Policy},
    reports::AddressReport,
    stats::{Level, Service},
};

pub fn print(out: &mut dyn Write, report: &AddressReport) -> io::Result<()> {
    let address = report.address;
    let customer = report.customer.as_ref().and_then(|row| row.customer);
    if let Some((customer @ Customer { name, down, up, .. }, service)) =
        customer.zip(report.service.as_ref())
    {
        writeln!(out, "{address} belongs to {name}, whose plan is {down} down and {up} up.")?;
        print_service(out, report.policy, customer, service)?;
    } else if let Some(list) = &report.policy.customers {
        writeln!(out, "{address} is in no row of {list}. All such addresses share one plan.")?;
    }
    Ok(())
}

fn print_service(
    out: &mut dyn Write,
    policy: &Policy,
    customer: Customer,
    service: &Service,
) -> io::Result<()> {
    if let Some(network) = policy.nodes().filter(|_| customer.parent.is_some()) {
        let above = network.upwards_from(customer.parent.map(|(position, _)| position));
        let names: Vec<_> = above.map(|position| network.node(position).name.as_str()).collect();
        text::field(out, "under", names.join(", under "))?;
    }
    for (name, way) in [("down", &service.down), ("up", &service.up)] {
        let holder = match &way.held_by {
            None if way.loss > 0.0 => "held by no plan, node or total".into(),
            None => "nothing holds it".into(),
            Some(Level::Suspension) => "suspended, by a rate of 0".into(),
            Some(Level::Plan { rate }) => format!("held by its own plan of {rate}"),
            Some(Level::Node { name, rate }) => format!("held by {name}, which is full at {rate}"),
            Some(Level::Limit { per: Per::All, rate }) => {
                format!("held by the total, which is full at {rate}")
            }
            Some(Level::Limit { per, rate }) => format!("held by the limit of {rate} per {per}"),
        };
        let rate = text::rate(way.bits_per_second, "bit/s");
        let wait = way.wait_seconds * 1e3;
        text::field(
            out,
            name,
            format!("{rate} now, waits {wait:.1} ms, loses {:.1}%", way.loss * 100.0),
        )?;
        text::field(out, "", holder)?;
    }
    Ok(())
}
