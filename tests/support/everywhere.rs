//! One policy in XDP, in tc and in replay at once. Each question checks that the three agree.

use std::time::Duration;

use limiter_user::{
    offline::Engine, plan::View, policy::Direction, replay::CapturedFrame, stats::Totals,
};
use pcap_file::DataLink;

use crate::scripted::{Link, Pass, policy};

/// tc gets the policy's rules in both directions, and each frame as `mirror` turns it round.
pub struct Everywhere {
    pub xdp: Link,
    tc: Link,
    replay: Engine,
    now: Duration,
}

impl Everywhere {
    pub fn new(toml: &str) -> Self {
        let mut both = policy(toml);
        both.rules.iter_mut().for_each(|rule| rule.direction = Some(Direction::Both));
        Self {
            xdp: Link::with_policy(toml),
            tc: Link::new(&both, 4096, true),
            replay: Engine::new(policy(toml), 4096),
            now: Duration::ZERO,
        }
    }

    pub fn wait(&mut self, time: Duration) {
        self.now += time;
        [&self.xdp, &self.tc].iter().for_each(|link| link.set_time(self.now));
    }

    /// Whether the frame passes, and the rule that counts it.
    #[track_caller]
    pub fn send(&mut self, frame: &[u8]) -> (bool, Option<String>) {
        let captured = CapturedFrame::new(DataLink::ETHERNET, frame, frame.len() as u32).unwrap();
        let now = self.now.as_nanos() as u64;
        let replay = &self.replay;
        let xdp = &self.xdp;
        let in_replay = counted(|| replay.view(), || replay.send(now, &captured) == Pass);
        let in_xdp = counted(|| xdp.program.state.view(), || xdp.send(frame) == Pass);
        let before = Totals::read(&self.tc.program.state.cpus);
        let passes = self.tc.passes_tc(Direction::Egress, &crate::frames::mirror(frame));
        let in_tc = (passes, rule_since(self.tc.program.state.view(), &before));
        assert_eq!([&in_replay, &in_tc], [&in_xdp; 2], "replay and tc, against XDP");
        in_xdp
    }

    #[track_caller]
    pub fn rule_of(&mut self, frame: &[u8]) -> Option<String> {
        self.send(frame).1
    }

    /// How many of the frames pass.
    #[track_caller]
    pub fn passes(&mut self, frames: impl IntoIterator<Item = impl AsRef<[u8]>>) -> usize {
        let mut passed = 0;
        for frame in frames {
            passed += usize::from(self.send(frame.as_ref()).0);
        }
        passed
    }
}

fn counted<'a>(view: impl Fn() -> View<'a>, send: impl FnOnce() -> bool) -> (bool, Option<String>) {
    let before = Totals::read(view().cpus);
    (send(), rule_since(view(), &before))
}

fn rule_since(view: View, before: &Totals) -> Option<String> {
    let counted = Totals::read(view.cpus).since(before);
    let rule = view.registry.rules.iter().find(|rule| counted.row(rule.row).packets() > 0)?;
    rule.id.name().map(String::from)
}
