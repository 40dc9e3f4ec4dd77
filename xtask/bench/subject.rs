//! The XDP programs under measurement, each with fresh maps.

use aya::programs::Xdp;
use limiter_tests::{baselines::Baseline, previous};
use limiter_user::{
    cli::policy_from_flags,
    kernel::{Program, Root, TimeSource},
    lab::PrivateBpffs,
    policy::Policy,
};

pub const ROOM: u32 = 1 << 20;
pub const LIMIT: &str = "--rate 1000pps --capacity 100";

pub fn plain_limit() -> Policy {
    policy_from_flags(Policy::default(), LIMIT).unwrap()
}

pub enum Subject {
    Baseline(Baseline),
    Previous(Box<Xdp>),
    WithoutRoot(Box<Program>),
    Limiter { root: Box<Root>, _pins: PrivateBpffs },
}

impl Subject {
    pub fn only_drop() -> Self {
        Self::Baseline(Baseline::load("only_drop"))
    }

    pub fn textbook(room: u32) -> Self {
        Self::Baseline(Baseline::with_room("textbook", room))
    }

    pub fn limiter(room: u32) -> Self {
        Self::with_policy(&plain_limit(), room)
    }

    /// Loaded exactly as `limiter attach` loads it.
    pub fn with_policy(policy: &Policy, room: u32) -> Self {
        let (pins, root, _) = load(policy, room);
        Self::Limiter { root: Box::new(root), _pins: pins }
    }

    pub fn without_root(policy: &Policy, room: u32) -> Self {
        Self::WithoutRoot(Box::new(load(policy, room).2))
    }

    pub fn previous(policy: &Policy, room: u32) -> Self {
        Self::Previous(Box::new(previous::program(policy, room)))
    }

    pub fn xdp(&mut self) -> &mut Xdp {
        match self {
            Self::Baseline(baseline) => baseline.xdp(),
            Self::Previous(xdp) => xdp,
            Self::WithoutRoot(program) => program.xdp().unwrap(),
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
