//! Puts the root program on an interface, and says what stands in the way.

use std::{io, path::Path};

use anyhow::{Context, Result, bail};
use aya::programs::{LinkOrder, ProgramError, XdpMode, links::FdLink};

use super::{Root, pins::link_pin, tc_setup::tcx};
use crate::{
    kernel::{
        bpf::{
            object::{ANCHOR_PROGRAM, ROOT_PROGRAM},
            programs,
        },
        device::{Interface, Mode, driver, quirks, stacking},
    },
    policy::Direction,
    problem::Problem,
};

pub struct Linked {
    pub mode: Mode,
    /// Why native mode was not used, if it was tried.
    pub fallback: Option<String>,
}

/// Attaches and pins. With no mode given it falls back to generic.
pub fn create(
    root: &mut Root,
    interface: &Interface,
    mode: Option<Mode>,
    dir: &Path,
) -> Result<Linked> {
    if mode == Some(Mode::Tc) {
        let way = Direction::Ingress;
        let order = LinkOrder::last();
        tcx::attach(root.anchor()?, interface, way, order, &link_pin(dir))?;
        return Ok(Linked { mode: Mode::Tc, fallback: None });
    }
    if let Some(above) = stacking::xdp_above(interface)? {
        bail!(Problem::new(
            format!(
                "{above} has an XDP program, so the kernel allows none on {interface} below it"
            ),
            format!("use --mode tc, or take the program off {above} first"),
        ));
    }
    let xdp = root.xdp_mut()?;
    let mut attach = |mode| xdp.attach_to_if_index(interface.index, mode);
    let mut fallback = None;
    let attached = match mode {
        Some(Mode::Generic) => attach(XdpMode::Skb),
        _ => match attach(XdpMode::Driver) {
            Err(error) if mode.is_some() => bail!(Problem::new(
                format!("{interface} cannot run native XDP: {}", native_refusal(&error, interface)),
                "change that, or use --mode generic, which is slower and works on any device",
            )),
            Err(error) => {
                fallback = Some(native_refusal(&error, interface));
                attach(XdpMode::Skb)
            }
            attached => attached,
        },
    };
    let id = attached.with_context(|| format!("cannot attach to {interface}"))?;
    FdLink::try_from(xdp.take_link(id)?)?.pin(link_pin(dir))?;
    let chosen = if fallback.is_some() { Mode::Generic } else { Mode::Native };
    Ok(Linked { mode: mode.unwrap_or(chosen), fallback })
}

/// A limiter on the interface, for a command that has not found its pins.
pub fn other_limiter(interface: &Interface, pin_root: &Path) -> Option<Problem> {
    const NAMES: [&str; 2] = [ROOT_PROGRAM, ANCHOR_PROGRAM];
    let in_tc = programs::on_tcx(interface.index, Direction::Ingress).unwrap_or_default();
    let mut ids = interface.xdp.map(|(id, _)| id).into_iter().chain(in_tc);
    let id = ids.find(|id| NAMES.contains(&programs::name_of(*id).as_str()))?;
    Some(Problem::new(
        format!("{interface} runs a limiter (program {id}) whose state is not in {pin_root:?}"),
        "give the --pin-dir that it was attached with",
    ))
}

/// Whatever has the interface, if it is not in `pin_root`.
pub fn foreign_program(interface: &Interface, pin_root: &Path) -> Option<Problem> {
    other_limiter(interface, pin_root).or_else(|| {
        let (id, _) = interface.xdp?;
        let name = programs::name_of(id);
        Some(Problem::new(
            format!(
                "{interface} already runs the XDP program {name:?} (id {id}), which limiter did not attach"
            ),
            format!(
                "run beside it with `limiter attach {interface} --mode tc --rate RATE` (Linux 6.6 or later), or \
                 remove it with the tool that loaded it"
            ),
        ))
    })
}

fn native_refusal(error: &ProgramError, interface: &Interface) -> String {
    let cause = cause_of_refusal(error, interface);
    match driver::name(interface).as_deref().and_then(quirks::needs) {
        Some(needs) => format!("{cause}; {needs}"),
        None => cause,
    }
}

fn cause_of_refusal(error: &ProgramError, interface: &Interface) -> String {
    let ProgramError::SyscallError(failure) = error else {
        // For EINVAL aya asks again over netlink, and gives the driver's own words in a list.
        let text = error.to_string();
        let words = text.trim_start_matches("netlink error: ").trim_matches(['[', ']', '"']);
        let words = if words.is_empty() { "the driver gives no reason" } else { words };
        return format!(
            "{words} (check the MTU of {}, the channels and the offloads)",
            interface.mtu
        );
    };
    let error: &io::Error = &failure.io_error;
    match error.raw_os_error() {
        Some(libc::EOPNOTSUPP) => {
            "its driver does not support it, or not with these offloads".into()
        }
        Some(libc::ERANGE) => {
            format!("the MTU ({}, or its peer's) is too large for the driver", interface.mtu)
        }
        Some(libc::ENOSPC | libc::ENOMEM) => {
            "the driver has too few channels (see `ethtool -l`)".into()
        }
        _ => error.to_string(),
    }
}
