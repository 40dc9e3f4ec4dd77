//! Puts a program on an interface, and swaps it for another.

use std::{io, path::Path};

use anyhow::{Context, Result, bail};
use aya::programs::{
    ProgramError, Xdp, XdpMode,
    links::{FdLink, PinnedLink},
};

use super::pins::link_pin;
use crate::{
    kernel::{
        bpf::{object::ROOT_PROGRAM, programs},
        device::{Interface, Mode},
    },
    problem::Problem,
};

/// Attaches and pins. With no mode given it falls back to generic, and says why.
pub fn create(
    xdp: &mut Xdp,
    interface: &Interface,
    mode: Option<Mode>,
    dir: &Path,
) -> Result<Option<String>> {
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
    Ok(fallback)
}

/// Atomic: every packet sees either the old program or this one. Some drivers reset the link.
pub fn swap(xdp: &mut Xdp, dir: &Path) -> Result<()> {
    let link = FdLink::from(PinnedLink::from_pin(link_pin(dir))?);
    let id = xdp.attach_to_link(link.try_into()?)?;
    // The pin keeps the link alive.
    xdp.take_link(id)?;
    Ok(())
}

pub fn foreign_program(interface: &Interface, id: u32, pin_root: &Path) -> Problem {
    // Before there was a root program, a policy on trial had the second name.
    match programs::name_of(id).as_str() {
        name if [ROOT_PROGRAM, "limiter_trial"].contains(&name) => Problem::new(
            format!("{interface} runs a limiter (program {id}) whose state is not in {pin_root:?}"),
            "give the --pin-dir that it was attached with",
        ),
        name => Problem::new(
            format!(
                "{interface} already runs the XDP program {name:?} (id {id}), which limiter did not attach"
            ),
            "remove it with the tool that loaded it, or attach to another interface",
        ),
    }
}

fn native_refusal(error: &ProgramError, interface: &Interface) -> String {
    let ProgramError::SyscallError(failure) = error else {
        // For EINVAL aya asks again over netlink, where the driver gives its own words.
        return format!(
            "{error} (check the MTU of {}, the channels and the offloads)",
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
