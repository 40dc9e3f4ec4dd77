//! The XDP programs under measurement, each with fresh maps.

use aya::programs::Xdp;
use limiter_tests::{
    baselines::{Baseline, Driver, Traffic},
    previous,
};
use limiter_user::{
    attachment::{Program, Root, TimeSource},
    bans::{Ban, BanOwner, Moment, Source, Uptime},
    cli::policy_from_flags,
    lab::PrivateBpffs,
    policy::{Policy, Prefix},
};

pub const ROOM: u32 = 1 << 20;

pub const DNS: &str = include_str!("../../examples/dns.toml");
pub const GAME: &str = include_str!("../../examples/game.toml");
pub const WEB: &str = include_str!("../../examples/web.toml");

/// A limit in packets, which every mechanism can state.
#[derive(Clone, Copy, PartialEq)]
pub struct Quota {
    pub rate: u32,
    pub capacity: u32,
}

impl Quota {
    pub const USUAL: Self = Self { rate: 1000, capacity: 100 };
    pub const SLOW: Self = Self { rate: 1, capacity: 2 };

    pub fn flags(self) -> String {
        format!("--rate {}pps --capacity {}", self.rate, self.capacity)
    }

    pub fn policy(self) -> Policy {
        policy_from_flags(Policy::default(), &self.flags()).unwrap()
    }

    /// A full bucket says nothing, so netfilter need keep an idle one no longer than this.
    pub fn seconds_to_fill(self) -> u32 {
        self.capacity.div_ceil(self.rate)
    }

    pub fn nft_set(self, name: &str, room: u32) -> String {
        let timeout = self.seconds_to_fill();
        format!(
            "set {name} {{ type ipv4_addr; size {room}; flags dynamic,timeout; timeout {timeout}s; }}\n"
        )
    }

    pub fn nft_meter(self, set: &str, key: &str) -> String {
        let Self { rate, capacity } = self;
        format!(
            "update @{set} {{ {key} limit rate over {rate}/second burst {capacity} packets }} drop"
        )
    }
}

pub fn plain_limit() -> Policy {
    Quota::USUAL.policy()
}

pub enum Subject {
    Baseline(Baseline),
    Previous(Box<previous::Root>),
    WithoutRoot(Box<Program>, PrivateBpffs),
    Limiter { root: Box<Root>, _pins: PrivateBpffs },
}

impl Subject {
    pub fn only_drop() -> Self {
        Self::Baseline(Baseline::load("only_drop"))
    }

    pub fn only_pass() -> Self {
        Self::Baseline(Baseline::load("only_pass"))
    }

    /// There is one for each of the two named quotas.
    pub fn textbook(quota: Quota, room: u32) -> Self {
        let name = if quota == Quota::SLOW { "slow_textbook" } else { "textbook" };
        Self::Baseline(Baseline::with_room(name, room))
    }

    pub fn limiter(room: u32) -> Self {
        Self::with_policy(&plain_limit(), room)
    }

    /// Loaded exactly as `limiter attach` loads it.
    pub fn with_policy(policy: &Policy, room: u32) -> Self {
        let (pins, root, _) = load(policy, room);
        Self::Limiter { root: Box::new(root), _pins: pins }
    }

    pub fn with_bans(policy: &Policy, room: u32, prefixes: &[Prefix]) -> Self {
        let (pins, root, program) = load(policy, room);
        let mut bans = program.state.bans().unwrap();
        let now = Moment::now();
        let ban = |prefix: &Prefix| Ban::new(*prefix, BanOwner::Anonymous, now.date, Uptime::NEVER);
        let change =
            bans.prepare(prefixes.iter().map(ban).collect(), Source::Command, false, now).unwrap();
        bans.commit(&change).unwrap();
        Self::Limiter { root: Box::new(root), _pins: pins }
    }

    pub fn without_root(policy: &Policy, room: u32) -> Self {
        let (pins, _, program) = load(policy, room);
        Self::WithoutRoot(Box::new(program), pins)
    }

    pub fn previous(policy: &Policy, room: u32) -> Self {
        Self::Previous(Box::new(previous::root(policy, room)))
    }

    pub fn driver(&mut self, traffic: Traffic, sending: u32) -> Driver {
        Driver::of(traffic, self.xdp().fd().unwrap(), sending)
    }

    pub fn xdp(&mut self) -> &mut Xdp {
        match self {
            Self::Baseline(baseline) => baseline.xdp(),
            Self::Previous(root) => &mut root.program,
            Self::WithoutRoot(program, _pins) => program.xdp().unwrap(),
            Self::Limiter { root, .. } => root.xdp_mut().unwrap(),
        }
    }
}

pub fn load(policy: &Policy, room: u32) -> (PrivateBpffs, Root, Program) {
    let pins = PrivateBpffs::new().unwrap();
    let (root, program) =
        Program::first(&pins.path(), policy, room, true, TimeSource::Kernel).unwrap();
    (pins, root, program)
}
