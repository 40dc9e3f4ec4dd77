//! A veth pair with one mechanism at its far end.

use std::time::Instant;

use aya::programs::XdpMode;
use limiter_tests::{
    frames::Frame,
    server::{ETH, quiet_namespace, shell},
    wire::Wire,
};
use limiter_user::{
    attachment::Attachment,
    kernel::Mode,
    lab::{Namespace, PrivateBpffs},
};

use crate::subject::{Quota, ROOM, Subject, plain_limit};

pub const NAMES: [&str; 4] = ["nftables meter", "iptables hashlimit", "Textbook", "limiter"];

/// Where a rig drops packets. Each place has floors of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hook {
    Nftables,
    Iptables,
    Xdp,
}

pub struct Rig {
    pub hook: Hook,
    pub wire: Wire,
    _subject: Option<Subject>,
    _pins: Option<PrivateBpffs>,
    pub server: Namespace,
    pub client: Namespace,
}

impl Rig {
    /// What the rules accept, or leave alone, is counted and then dropped.
    pub fn nftables(declarations: &str, rules: &str) -> Self {
        let server = quiet_namespace();
        let client = quiet_namespace();
        server.connect(&client, ETH).unwrap();
        let wire = Wire::sender(&client, ETH);
        let rig = Self { hook: Hook::Nftables, wire, _subject: None, _pins: None, server, client };
        if !rules.is_empty() {
            rig.add_chain("subject", "raw", declarations, rules);
        }
        rig.add_chain("end", "filter", "", "counter drop");
        rig
    }

    pub fn iptables(rule: &str) -> Self {
        let rig = Self { hook: Hook::Iptables, ..Self::nftables("", "") };
        rig.run(&format!("iptables-legacy -t raw -A PREROUTING {rule}"));
        rig
    }

    pub fn meter(quota: Quota, room: u32) -> Self {
        Self::nftables(&quota.nft_set("meters", room), &quota.nft_meter("meters", "ip saddr"))
    }

    pub fn hashlimit(quota: Quota, room: u32) -> Self {
        let Quota { rate, capacity } = quota;
        let expiry = 1000 * quota.seconds_to_fill();
        Self::iptables(&format!(
            "-m hashlimit --hashlimit-name bench --hashlimit-mode srcip \
             --hashlimit-above {rate}/sec --hashlimit-burst {capacity} \
             --hashlimit-htable-size {room} --hashlimit-htable-max {room} \
             --hashlimit-htable-expire {expiry} -j DROP"
        ))
    }

    pub fn xdp(mut subject: Subject) -> Self {
        let rig = Self::nftables("", "");
        rig.server.run(|| Ok(subject.xdp().attach(ETH, XdpMode::Driver)?)).unwrap();
        Self { hook: Hook::Xdp, _subject: Some(subject), ..rig }
    }

    /// tc has a socket buffer to drop, as nftables has, and so gets the same floors.
    pub fn attached(mode: Mode) -> Self {
        let rig = Self::nftables("", "");
        let pins = PrivateBpffs::new().unwrap();
        let attach = || Attachment::create(&pins.pin_root(), ETH, &plain_limit(), ROOM, Some(mode));
        rig.server.run(attach).unwrap();
        let hook = if mode == Mode::Tc { Hook::Nftables } else { Hook::Xdp };
        Self { hook, _pins: Some(pins), ..rig }
    }

    /// The hook with no limit: passing everything, and dropping everything.
    pub fn floors(hook: Hook) -> [Self; 2] {
        match hook {
            Hook::Nftables => ["accept", "drop"].map(|verdict| Self::nftables("", verdict)),
            Hook::Iptables => ["-j ACCEPT", "-j DROP"].map(Self::iptables),
            Hook::Xdp => [Subject::only_pass(), Subject::only_drop()].map(Self::xdp),
        }
    }

    pub fn add_chain(&self, name: &str, priority: &str, declarations: &str, rules: &str) {
        let hook = format!("type filter hook prerouting priority {priority};");
        let directory = xshell::Shell::new().unwrap().create_temp_dir().unwrap();
        let path = directory.path().join("rules.nft");
        let chain = format!("chain {name} {{ {hook}\n{rules}\n}}");
        std::fs::write(&path, format!("table ip bench {{\n{declarations}{chain}\n}}\n")).unwrap();
        self.run(&format!("nft -f '{}'", path.display()));
    }

    /// The packets that each counter of a chain has seen.
    pub fn counted<const N: usize>(&self, chain: &str) -> [f64; N] {
        let listing = self.run(&format!("nft list chain ip bench {chain}"));
        let mut counts = listing
            .split("counter packets ")
            .skip(1)
            .map(|rest| rest.split(' ').next().unwrap().parse().unwrap());
        [(); N].map(|()| counts.next().unwrap())
    }

    /// Nanoseconds per packet by the sender's clock. The receiving side runs on the sender's CPU,
    /// inside its system call.
    pub fn time(&self, frames: &[Frame]) -> f64 {
        let started = Instant::now();
        self.wire.send_all(frames);
        started.elapsed().as_nanos() as f64 / frames.len() as f64
    }

    fn run(&self, command: &str) -> String {
        self.server.run(|| Ok(shell(command))).unwrap()
    }
}
