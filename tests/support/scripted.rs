//! The shipped bytecode, run by the kernel one frame at a time on a clock that the test sets.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use aya::{
    maps::{Map, MapData, RingBuf},
    programs::{TestRun, TestRunOptions},
};
use limiter_common::layout::counters::Reason;
pub use limiter_common::pipeline::Verdict::{self, Drop, Pass};
use limiter_user::{
    attachment::{Change, Program, Root, TimeSource},
    bans::{Ban, BanOwner, Covers, Moment, Source, Uptime},
    cli::policy_from_flags,
    lab::PrivateBpffs,
    policy::{Direction, Policy, PolicyFile},
    stats::{Counts, Report, Totals},
};

use crate::baselines::Driver;

/// The script starts on a machine that has been up for a while.
pub const BOOT: Duration = Duration::from_secs(1000);

pub fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub fn policy(toml: &str) -> Policy {
    PolicyFile::parse("policy.toml".as_ref(), toml.into())
        .unwrap_or_else(|problem| panic!("{problem}"))
        .policy
}

/// A policy that names a customers file with these rows.
pub fn policy_with_customers(rows: &str, toml: &str) -> Policy {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), format!("name,addresses,down,up\n{rows}")).unwrap();
    policy(&format!("customers = {:?}\n{toml}", file.path()))
}

/// The same under these nodes. Each row of customers ends in its parent.
pub fn policy_with_network(nodes: &str, rows: &str, toml: &str) -> Policy {
    let directory = tempfile::tempdir().unwrap();
    let [network, customers] = ["network", "customers"].map(|name| directory.path().join(name));
    std::fs::write(&network, format!("name,parent,down,up\n{nodes}")).unwrap();
    std::fs::write(&customers, format!("name,addresses,down,up,parent\n{rows}")).unwrap();
    policy(&format!("customers = {customers:?}\nnetwork = {network:?}\n{toml}"))
}

pub struct Link {
    pub root: Root,
    pub program: Program,
    /// Whether the tick follows the clock. If not it advances at each frame, which empties the drop cache.
    has_real_ticks: bool,
    bpffs: PrivateBpffs,
}

impl Link {
    pub fn limited(flags: &str) -> Self {
        Self::with_table(flags, 4096)
    }

    pub fn with_table(flags: &str, max_sources: u32) -> Self {
        Self::new(policy_from_flags(Policy::default(), flags).unwrap(), max_sources, true)
    }

    pub fn with_policy(toml: &str) -> Self {
        Self::new(policy(toml), 4096, true)
    }

    pub fn new(policy: impl Into<Change>, max_sources: u32, has_ethernet: bool) -> Self {
        let bpffs = PrivateBpffs::new().unwrap();
        let (root, program) =
            Program::first(&bpffs.path(), policy, max_sources, has_ethernet, TimeSource::Scripted)
                .unwrap();
        let link = Self { root, program, has_real_ticks: false, bpffs };
        link.set_time(Duration::ZERO);
        link
    }

    /// Another policy on another interface, where sources collide just as they do here.
    pub fn twin(&self, change: Change) -> Self {
        let bpffs = PrivateBpffs::new().unwrap();
        let environment = self.program.state.view().environment.clone();
        let (root, program) =
            Program::first_within(&bpffs.path(), change, environment, TimeSource::Scripted)
                .unwrap();
        Self { root, program, has_real_ticks: self.has_real_ticks, bpffs }
    }

    pub fn with_real_ticks(self) -> Self {
        Self { has_real_ticks: true, ..self }
    }

    pub fn set_time(&self, time: Duration) {
        let state = &self.program.state;
        let now = (BOOT + time).as_nanos() as u64;
        state.control().scripted_now.set(now);
        if self.has_real_ticks {
            state.control().scripted_tick.set(now / state.tick().as_nanos() as u64);
        }
    }

    /// What `limiter set` does, at the time given.
    pub fn set_at(&mut self, time: Duration, flags: &str) {
        let policy = policy_from_flags(self.program.state.policy().clone(), flags).unwrap();
        self.apply_at(time, policy);
    }

    pub fn apply_at(&mut self, time: Duration, change: impl Into<Change>) {
        self.set_time(time);
        self.program = self.load(change);
        assert!(self.program.take_over().unwrap());
        self.program.state.sweep().unwrap();
    }

    /// A policy that is ready to take over.
    pub fn load(&self, change: impl Into<Change>) -> Program {
        Program::next(&self.program.state, change.into(), TimeSource::Scripted).unwrap()
    }

    pub fn send(&self, frame: &[u8]) -> Verdict {
        self.output_for(frame).0
    }

    /// The verdict, and the frame as the program left it.
    pub fn output_for(&self, frame: &[u8]) -> (Verdict, Vec<u8>) {
        self.run(frame, None)
    }

    /// The same, with only `first_buffer` bytes in the frame's first buffer. Needs Linux 6.18.
    pub fn output_when_split(&self, frame: &[u8], first_buffer: usize) -> (Verdict, Vec<u8>) {
        // The second field of an `xdp_md` is `data_end`.
        let context = [0, first_buffer as u32, 0, 0, 0, 0].map(u32::to_ne_bytes);
        self.run(frame, Some(context.as_flattened()))
    }

    fn run(&self, frame: &[u8], context: Option<&[u8]>) -> (Verdict, Vec<u8>) {
        if !self.has_real_ticks {
            self.program.state.control().scripted_tick.add(1);
        }
        let mut output = vec![0; frame.len()];
        let options = TestRunOptions {
            data_in: Some(frame),
            data_out: Some(&mut output),
            ctx_in: context,
            ..Default::default()
        };
        match self.root.xdp().unwrap().test_run(options).unwrap().return_value {
            1 => (Drop, output),
            2 => (Pass, output),
            other => panic!("the program returned {other}"),
        }
    }

    /// Gives whether the tc program lets the frame go on.
    pub fn passes_tc(&mut self, way: Direction, frame: &[u8]) -> bool {
        self.output_of_tc(way, frame).is_some()
    }

    /// The frame as the tc program left it, unless it was dropped.
    pub fn output_of_tc(&mut self, way: Direction, frame: &[u8]) -> Option<Vec<u8>> {
        const TC_ACT_SHOT: u32 = 2;
        let program = self.program.tc(way).unwrap();
        let mut output = vec![0; frame.len()];
        let options = TestRunOptions {
            data_in: Some(frame),
            data_out: Some(&mut output),
            ..Default::default()
        };
        (program.test_run(options).unwrap().return_value != TC_ACT_SHOT).then_some(output)
    }

    /// Sends an incoming frame through XDP and tc, and gives how long it waits unless it is dropped.
    pub fn wait_of(&mut self, frame: &[u8]) -> Option<Duration> {
        let waited = |link: &Self| {
            link.program.state.cpus.iter().map(|cpu| cpu.delay_microseconds.get()).sum::<u64>()
        };
        let before = waited(self);
        (self.send(frame) == Pass && self.passes_tc(Direction::Ingress, frame))
            .then(|| Duration::from_micros(waited(self) - before))
    }

    /// Sends the frame, and gives what it was counted as.
    pub fn reason_for(&self, frame: &[u8]) -> Reason {
        let totals = || Totals::read(&self.program.state.cpus);
        let before = totals();
        let verdict = self.send(frame);
        let counted = totals().since(&before);
        assert_eq!(counted.counts().passed.packets, u64::from(verdict == Pass));
        counted.reasons().find(|(_, traffic)| traffic.packets > 0).unwrap().0
    }

    pub fn send_at(&self, time: Duration, frame: &[u8], times: usize) -> Vec<Verdict> {
        self.set_time(time);
        (0..times).map(|_| self.send(frame)).collect()
    }

    /// How many of the frames pass.
    pub fn passes_at(&self, time: Duration, frame: &[u8], times: usize) -> usize {
        self.send_at(time, frame, times).iter().filter(|verdict| **verdict == Pass).count()
    }

    /// The rule that counts the frame.
    pub fn rule_of(&self, frame: &[u8]) -> Option<String> {
        let rules = || Report::of(&self.program.state, 0).rules;
        let before = rules();
        self.send(frame);
        rules()
            .into_iter()
            .zip(before)
            .find(|(after, before)| after.counts != before.counts)
            .map(|(rule, _)| rule.name)
    }

    pub fn ban(&self, prefix: &str, duration: Option<Duration>) {
        self.ban_from(Covers::Everything, prefix, duration);
    }

    pub fn ban_from(&self, covers: Covers, prefix: &str, duration: Option<Duration>) {
        let state = &self.program.state;
        let now =
            Moment { uptime: Uptime(state.control().scripted_now.get()), ..Moment::default() };
        let mut bans = state.bans().unwrap();
        let end = now.uptime.after(duration);
        let ban = Ban::new(prefix.parse().unwrap(), BanOwner::Anonymous, now.date, end);
        let change =
            bans.prepare(vec![Ban { covers, ..ban }], Source::Command, false, now).unwrap();
        bans.commit(&change).unwrap();
    }

    pub fn samples(&self) -> RingBuf<MapData> {
        Map::RingBuf(MapData::from_pin(self.pin("samples")).unwrap()).try_into().unwrap()
    }

    pub fn pin(&self, name: &str) -> PathBuf {
        self.bpffs.path().join(name)
    }

    pub fn driver(&self, sources: u32) -> Driver {
        Driver::new(self.root.xdp().unwrap().fd().unwrap(), sources)
    }

    pub fn report(&self) -> Report {
        Report::of(&self.program.state, usize::MAX)
    }

    /// The packets counted for one reason.
    pub fn counted(&self, reason: Reason) -> u64 {
        self.report().totals.of(reason).packets
    }

    pub fn counts_of(&self, address: IpAddr) -> Option<Counts> {
        let sources = self.report().sources;
        sources.iter().find(|entry| entry.source.contains(address.into())).map(|entry| entry.counts)
    }
}
