//! Filters on a `clsact` qdisc: the selector, and the dispatcher where there is no tcx.

use std::{fs, path::Path};

use anyhow::{Context, Result, bail};

use super::{Dispatchers, dispatcher_name, has_note, note};
use crate::{
    attachment::pins::if_present,
    kernel::device::{
        Interface,
        tc::{self, Filter},
    },
    policy::Direction,
    problem::Problem,
};

/// A note that limiter made the qdisc.
const MADE_CLSACT: &str = "made-clsact";

/// The handles in the chain that packets enter, in the order in which they run.
pub fn present(device: u32, way: Direction) -> Result<Vec<u32>> {
    // Each priority is listed by itself too, with no handle.
    let entered = in_every_chain(device, way)?.into_iter().filter(|(chain, _)| *chain == 0);
    Ok(entered.map(|(_, handle)| handle).filter(|handle| *handle != 0).collect())
}

fn in_every_chain(device: u32, way: Direction) -> Result<Vec<(u32, u32)>> {
    match tc::filter_qdisc(device)?.as_deref() {
        // An `ingress` qdisc lists its one set of filters for either direction.
        Some(kind) if way.is_ingress() || kind == "clsact" => tc::filters(device, way),
        _ => Ok(Vec::new()),
    }
}

/// Makes these the first filters, in this order. What the selector matches goes to `queue`.
pub fn put_first(
    dir: &Path,
    interface: &Interface,
    way: Direction,
    wanted: &[Filter],
    queue: Option<u32>,
) -> Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    let device = interface.index;
    require_qdisc(dir, interface, way)?;
    let mut dispatchers = Dispatchers::load(dir, interface, 0)?;
    let mut steps = wanted.to_vec();
    if !present(device, way)?
        .starts_with(&steps.iter().map(|step| *step as u32).collect::<Vec<_>>())
    {
        remove(device, way, wanted)?;
        steps.reverse();
    }
    for which in steps {
        let name = if which == Filter::Selector { "limiter_select" } else { dispatcher_name(way) };
        tc::set_filter(device, way, which, dispatchers.program(name)?, queue).map_err(|error| {
            Problem::new(
                format!("cannot add a tc filter to the {way} of {interface}: {error}"),
                "limiter needs priority 1 there, so move any other filter to a later one; \
                 the kernel needs cls_bpf and act_mirred",
            )
        })?;
    }
    Ok(())
}

fn require_qdisc(dir: &Path, interface: &Interface, way: Direction) -> Result<()> {
    match tc::filter_qdisc(interface.index)?.as_deref() {
        Some("ingress") if !way.is_ingress() => bail!(Problem::new(
            format!("{interface} has an `ingress` qdisc, which leaves no place for egress filters"),
            "move its filters to a `clsact` qdisc, which has both",
        )),
        Some(_) => Ok(()),
        None => {
            note(dir, MADE_CLSACT, interface.index)?;
            tc::add_clsact(interface.index)
                .with_context(|| format!("cannot add a clsact qdisc to {interface}"))
        }
    }
}

pub fn remove(device: u32, way: Direction, unwanted: &[Filter]) -> Result<()> {
    let present = present(device, way)?;
    let mut found = unwanted.iter().filter(|which| present.contains(&(**which as u32)));
    found.try_for_each(|which| tc::remove_filter(device, way, *which))
}

/// Removes a qdisc that limiter made, once it holds nobody's filters.
pub fn remove_unused_qdisc(dir: &Path, device: u32) -> Result<()> {
    let is_unused = |way| in_every_chain(device, way).map(|filters| filters.is_empty());
    if has_note(dir, MADE_CLSACT)?
        && is_unused(Direction::Ingress)?
        && is_unused(Direction::Egress)?
    {
        if tc::filter_qdisc(device)?.as_deref() == Some("clsact") {
            tc::remove_clsact(device)?;
        }
        if_present(fs::remove_file(dir.join(MADE_CLSACT)))?;
    }
    Ok(())
}
