//! A veth pair with one mechanism at its far end.

use std::time::{Duration, Instant};

use aya::programs::{SchedClassifier, TcAttachType, XdpMode, loaded_programs};
use limiter_tests::{
    frames::Frame,
    server::{ETH, quiet_namespace, shell},
    wire::Wire,
};
use limiter_user::{
    kernel::{Attachment, Mode},
    lab::{Namespace, PrivateBpffs},
};

use crate::subject::{ROOM, Subject, plain_limit};

pub const NAMES: [&str; 4] = ["nftables meter", "iptables hashlimit", "Textbook", "limiter"];

pub const METER: &str =
    "update @meters { ip saddr limit rate over 1000/second burst 100 packets } drop";

pub fn meter_set(name: &str, room: u32) -> String {
    format!("set {name} {{ type ipv4_addr; size {room}; flags dynamic,timeout; timeout 10m; }}\n")
}

pub fn hashlimit(room: u32) -> String {
    format!(
        "iptables-legacy -t raw -A PREROUTING -m hashlimit --hashlimit-name bench --hashlimit-mode srcip \
         --hashlimit-above 1000/sec --hashlimit-burst 100 --hashlimit-htable-size {room} \
         --hashlimit-htable-max {room} --hashlimit-htable-expire 600000 -j DROP"
    )
}

pub struct Rig {
    pub wire: Wire,
    subject: Option<Subject>,
    /// The pins of a real attachment, and the id of its program that runs first.
    attached: Option<(PrivateBpffs, u32)>,
    pub server: Namespace,
    pub client: Namespace,
}

impl Rig {
    pub fn new(setup: &str) -> Self {
        let (server, client) = (quiet_namespace(), quiet_namespace());
        server.connect(&client, ETH).unwrap();
        server.run(|| Ok(shell(setup))).unwrap();
        Self { wire: Wire::sender(&client, ETH), subject: None, attached: None, server, client }
    }

    /// Whatever the rules admit is dropped next.
    pub fn nftables(sets: &str, rules: &str) -> Self {
        Self::new("").with_chain(sets, "raw", rules)
    }

    pub fn xdp(subject: Subject) -> Self {
        Self::nftables("", "").with_program(subject)
    }

    pub fn attached(mode: Mode) -> Self {
        let (rig, pins) = (Self::nftables("", ""), PrivateBpffs::new().unwrap());
        let attach = || Attachment::create(&pins.pin_root(), ETH, &plain_limit(), ROOM, Some(mode));
        let root = rig.server.run(attach).unwrap().state.program_id;
        let in_tc = || Ok(SchedClassifier::query_tcx(ETH, TcAttachType::Ingress)?.1[0].id());
        let first = if mode == Mode::Tc { rig.server.run(in_tc).unwrap() } else { root };
        Self { attached: Some((pins, first)), ..rig }
    }

    pub fn with_chain(self, sets: &str, priority: &str, rules: &str) -> Self {
        let chain = format!(
            "chain input {{ type filter hook prerouting priority {priority}; policy drop;\n{rules}\n}}"
        );
        let file = xshell::Shell::new().unwrap().create_temp_dir().unwrap();
        let path = file.path().join("rules.nft");
        std::fs::write(&path, format!("table ip bench {{\n{sets}{chain}\n}}\n")).unwrap();
        self.server.run(|| Ok(shell(&format!("nft -f '{}'", path.display())))).unwrap();
        self
    }

    pub fn with_program(self, mut subject: Subject) -> Self {
        self.server.run(|| Ok(subject.xdp().attach(ETH, XdpMode::Driver)?)).unwrap();
        Self { subject: Some(subject), ..self }
    }

    /// Nanoseconds per packet: the kernel's own account for an XDP program, or else the sender's.
    pub fn time(&mut self, frames: &[Frame]) -> f64 {
        let (started, ran) = (Instant::now(), self.run_time());
        self.wire.send_all(frames);
        let elapsed = started.elapsed();
        let taken =
            Option::zip(self.run_time(), ran).map_or(elapsed, |(after, before)| after - before);
        taken.as_nanos() as f64 / frames.len() as f64
    }

    fn run_time(&mut self) -> Option<Duration> {
        if let Some((_, id)) = self.attached {
            return loaded_programs()
                .flatten()
                .find(|its| its.id() == id)
                .map(|its| its.run_time());
        }
        Some(self.subject.as_mut()?.xdp().info().unwrap().run_time())
    }
}
