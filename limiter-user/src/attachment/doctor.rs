//! Finds what would keep limiter from running well, and changes nothing.

use anyhow::Result;

use super::{
    Attachment, PinRoot, Protection,
    lifecycle::undone_dir,
    link, prerequisites, reset_by_attach,
    tc_setup::{self, tcx},
};
use crate::{
    kernel::{
        bpf::bpffs,
        device::{
            Interface, Mode,
            driver::{self, XdpSupport},
            quirks, stacking,
        },
    },
    problem::Problem,
};

/// What fits in one page beside XDP's headroom and the kernel's notes.
const ONE_PAGE_MTU: u32 = 3498;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Fine,
    Hinders,
    Blocks,
}

pub struct Finding {
    pub subject: &'static str,
    pub severity: Severity,
    pub fact: String,
    /// What it prevents, and how to fix it.
    pub advice: Option<(&'static str, String)>,
}

impl Finding {
    fn fine(subject: &'static str, fact: impl Into<String>) -> Self {
        Self { subject, severity: Severity::Fine, fact: fact.into(), advice: None }
    }

    fn hinders(
        subject: &'static str,
        fact: String,
        prevents: &'static str,
        fix: impl Into<String>,
    ) -> Self {
        Self { subject, severity: Severity::Hinders, fact, advice: Some((prevents, fix.into())) }
    }

    fn blocks(subject: &'static str, error: anyhow::Error, prevents: &'static str) -> Self {
        let Problem { cause, remedy, .. } = Problem::of(&error, "run the command again with sudo");
        Self { severity: Severity::Blocks, ..Self::hinders(subject, cause, prevents, remedy) }
    }

    /// The finding of a check that `attach` makes too.
    fn required(subject: &'static str, check: Result<impl Into<String>>) -> Self {
        match check {
            Ok(fact) => Self::fine(subject, fact),
            Err(error) => Self::blocks(subject, error, "attaching"),
        }
    }
}

pub fn examine_host(root: &PinRoot) -> Vec<Finding> {
    let release = format!("Linux {}", rustix::system::uname().release().to_string_lossy());
    let pins = match bpffs::durability(root.path()) {
        Ok(bpffs::Durability::Borrowed(warning)) => Finding::hinders(
            "bpffs",
            warning,
            "a limit that outlives those processes",
            "give --pin-dir on a bpffs that the host has mounted",
        ),
        Ok(bpffs::Durability::Mountable) => {
            Finding::fine("bpffs", "not mounted; `attach` will mount it")
        }
        durability => {
            Finding::required("bpffs", durability.map(|_| format!("holds {:?}", root.path())))
        }
    };
    vec![
        match (prerequisites::kernel(), prerequisites::preemption()) {
            (Ok(()), Some(Problem { cause, remedy, .. })) => {
                Finding::hinders("kernel", cause, "exact limits", remedy)
            }
            (checked, _) => Finding::required("kernel", checked.map(|()| release)),
        },
        Finding::required("privileges", prerequisites::privileges().map(|()| "enough to attach")),
        pins,
        delaying(),
    ]
}

fn delaying() -> Finding {
    match tc_setup::probe_queues() {
        Ok(Ok(())) => Finding::fine("delay", "the kernel has fq, veth and IFB"),
        Ok(Err(Problem { cause, remedy, .. })) => {
            Finding::hinders("delay", cause, "the action `delay`", remedy)
        }
        Err(_) => Finding::fine("delay", "not checked, as that needs CAP_SYS_ADMIN"),
    }
}

pub fn examine_interface(root: &PinRoot, interface: &Interface) -> Vec<Finding> {
    let support = driver::xdp_support(interface);
    let kind = |has_ethernet| if has_ethernet { "Ethernet frames" } else { "bare IP packets" };
    let mut findings = vec![
        Finding::required("device", interface.has_ethernet().map(kind)),
        program(root, interface),
        native_support(interface, support.as_ref()),
        mtu(interface, support.as_ref()),
        offloads(interface),
    ];
    let finding = |subject, prevents| {
        move |Problem { cause, remedy, .. }| Finding::hinders(subject, cause, prevents, remedy)
    };
    let (reset, cautions) = match Attachment::open(root, &interface.name) {
        Ok(attachment) => {
            let stale = attachment.stale_lists();
            let unsaved = attachment.state.saving_troubles();
            findings.extend(attachment.stand_in().map(finding("policy", "the policy in the file")));
            findings
                .extend(stale.into_iter().map(finding("lists", "keeping that list up to date")));
            findings.extend(
                unsaved.into_iter().map(finding("saved", "starting from here after a reboot")),
            );
            (
                reset_by_attach(interface, Some(attachment.mode)).ok().flatten(),
                attachment.cautions_of_host(),
            )
        }
        Err(_) => {
            let mode = super::attaching::exact_mode(interface).unwrap_or_default();
            (reset_by_attach(interface, mode).ok().flatten(), stacking::cautions(interface, mode))
        }
    };
    findings.extend(reset.map(finding("reset", "all traffic, for up to some seconds")));
    findings.extend(cautions.into_iter().flatten().map(finding("neighbours", "part of the limit")));
    findings
}

fn program(root: &PinRoot, interface: &Interface) -> Finding {
    match Attachment::protection(root, &interface.name) {
        Ok(Protection::Protected(attachment)) => match attachment.damage().ok().flatten() {
            None => Finding::fine("limiter", format!("is attached, in {} mode", attachment.mode)),
            Some(Problem { cause, remedy, .. }) => {
                Finding::hinders("limiter", cause, "some of the policy", remedy)
            }
        },
        Ok(Protection::Unprotected(problem))
            if matches!(undone_dir(root, interface), Ok(Some(_))) =>
        {
            Finding::hinders("XDP", problem.cause, "any limit", problem.remedy)
        }
        _ if link::foreign_program(interface, root.path()).is_none() => {
            Finding::fine("XDP", "no program is attached")
        }
        Ok(Protection::Unprotected(Problem { cause, remedy, .. }))
            if tcx::is_offered(interface.index)
                && link::other_limiter(interface, root.path()).is_none() =>
        {
            Finding::hinders("XDP", cause, "native and generic mode", remedy)
        }
        Ok(Protection::Unprotected(problem)) => Finding::blocks("XDP", problem.into(), "attaching"),
        Err(error) => Finding::blocks("XDP", error, "reading or changing the limit"),
    }
}

fn native_support(interface: &Interface, support: Option<&XdpSupport>) -> Finding {
    let name = driver::name(interface);
    let needs = name.as_deref().and_then(quirks::needs);
    let name = name.map_or("it".into(), |name| name.escape_debug().to_string());
    let and_needs = needs.as_ref().map(|needs| format!("; {needs}")).unwrap_or_default();
    match support {
        _ if matches!(interface.xdp, Some((_, Mode::Native))) => {
            Finding::fine("driver", format!("{name} runs native XDP"))
        }
        Some(XdpSupport { is_native: true, .. }) => {
            Finding::fine("driver", format!("{name} supports native XDP{and_needs}"))
        }
        Some(_) => Finding::hinders(
            "driver",
            format!("{name} does not offer native XDP, as it is set up now"),
            "full speed: `attach` falls back to generic mode, which also turns receive offload off",
            needs.unwrap_or_else(|| {
                "attach to the physical device under it, or use a card whose driver has XDP".into()
            }),
        ),
        None => Finding::fine(
            "driver",
            format!(
                "{name} does not say before Linux 6.3, so `attach` tries native XDP{and_needs}"
            ),
        ),
    }
}

fn mtu(interface: &Interface, support: Option<&XdpSupport>) -> Finding {
    let mtu = interface.mtu;
    if mtu <= ONE_PAGE_MTU || support.is_some_and(|xdp| xdp.has_fragments || !xdp.is_native) {
        return Finding::fine("MTU", mtu.to_string());
    }
    Finding::hinders(
        "MTU",
        format!("{mtu}, and the driver does not offer XDP on frames larger than a page"),
        "native mode, with most drivers",
        format!("lower it with `ip link set {interface} mtu 1500`, or accept generic mode"),
    )
}

fn offloads(interface: &Interface) -> Finding {
    match driver::merging_offloads(interface) {
        Ok(names) if names.is_empty() => {
            Finding::fine("offloads", "none merges packets before XDP")
        }
        Ok(names) => Finding::hinders(
            "offloads",
            format!("packets are merged before XDP sees them, by {}", names.join(" and ")),
            "exact limits in packets, and native mode with many drivers",
            format!("turn that off with `ethtool -K {interface} {} off`", names.join(" off ")),
        ),
        Err(error) => Finding::hinders(
            "offloads",
            format!("the kernel does not list them: {error:#}"),
            "this check",
            format!("see that lro and rx-gro-hw are off in `ethtool -k {interface}`"),
        ),
    }
}
