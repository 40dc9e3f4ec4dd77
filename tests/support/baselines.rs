//! The programs of `limiter-ebpf/baselines`.

use std::time::Duration;

use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, PerCpuArray, ProgramArray},
    programs::{
        LinkOrder, ProgramFd, SchedClassifier, TcAttachType, TestRun, TestRunOptions, Xdp,
        loaded_programs, tc::TcAttachOptions,
    },
};

use crate::{
    frames::{self, Frame, ip, v4},
    server::{ETH, json},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("baselines.o");

/// One loaded program, with maps of its own.
pub struct Baseline {
    ebpf: Ebpf,
    name: &'static str,
}

impl Baseline {
    pub fn load(name: &'static str) -> Self {
        Self::with_room(name, 1)
    }

    /// `room` is for the sources of the textbook limiter.
    pub fn with_room(name: &'static str, room: u32) -> Self {
        let mut loader = EbpfLoader::new();
        loader.map_max_entries("TOKENS", room);
        let mut baseline = Self { ebpf: loader.btf(None).load(OBJECT).unwrap(), name };
        baseline.xdp().load().unwrap();
        baseline
    }

    /// A tcx program on eth0 that accepts every packet, ahead of any that is there.
    pub fn accepting(hook: TcAttachType) -> Self {
        let mut ebpf = EbpfLoader::new().btf(None).load(OBJECT).unwrap();
        let name = "accept_all";
        let program: &mut SchedClassifier = ebpf.program_mut(name).unwrap().try_into().unwrap();
        program.load().unwrap();
        let first = TcAttachOptions::TcxOrder(LinkOrder::first());
        program.attach_with_options(ETH, hook, first).unwrap();
        Self { ebpf, name }
    }

    /// The packets that a neighbour has seen.
    pub fn seen(&self) -> u64 {
        let seen = PerCpuArray::<_, u64>::try_from(self.ebpf.map("SEEN").unwrap()).unwrap();
        seen.get(&0, 0).unwrap().iter().sum()
    }

    pub fn xdp(&mut self) -> &mut Xdp {
        self.ebpf.program_mut(self.name).unwrap().try_into().unwrap()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    Ipv4,
    Ipv6,
    /// IPv4, behind a VLAN tag.
    Tagged,
    /// IPv4, to this UDP port.
    ToPort(u16),
    /// TCP's first packet, to this port.
    Syn(u16),
    /// IPv4, from all over the address space.
    Scattered,
    /// Half of it comes from eight flooders.
    Mix,
}

/// Calls a program over and over inside the kernel, with a random source from 10.0.0.0 up.
pub struct Driver(Baseline, Frame);

impl Driver {
    pub fn new(subject: &ProgramFd, sources: u32) -> Self {
        Self::of(Traffic::Ipv4, subject, sources)
    }

    /// For the program that limiter has on the calling thread's server.
    pub fn on_eth0(sources: u32) -> Self {
        let id = json("status eth0")["program_id"].clone();
        let program = loaded_programs().flatten().find(|program| id == program.id()).unwrap();
        Self::new(&program.fd().unwrap(), sources)
    }

    pub fn of(traffic: Traffic, subject: &ProgramFd, sources: u32) -> Self {
        let mut driver = Baseline::load(match traffic {
            Traffic::Mix => "drive_mix",
            Traffic::Tagged => "drive_tagged",
            Traffic::Scattered => "drive_scattered",
            _ => "drive",
        });
        let mut programs = ProgramArray::try_from(driver.ebpf.map_mut("SUBJECT").unwrap()).unwrap();
        programs.set(0, subject, 0).unwrap();
        let mut sending = Array::try_from(driver.ebpf.map_mut("SENDING").unwrap()).unwrap();
        sending.set(0, sources, 0).unwrap();
        let frame = match traffic {
            Traffic::Ipv6 => frames::udp(ip("2001:db8::1")),
            Traffic::ToPort(port) => frames::udp_between(v4(0), 40_000, port, 18),
            Traffic::Tagged => frames::tagged(&frames::udp(v4(0)), &[0x8100]),
            // Padded to the shortest frame that Ethernet carries.
            Traffic::Syn(port) => [frames::tcp(v4(0), port, true, false), vec![0; 6]].concat(),
            Traffic::Ipv4 | Traffic::Mix | Traffic::Scattered => frames::udp(v4(0)),
        };
        Self(driver, frame)
    }

    /// With this frame, but for its source.
    pub fn sending(self, frame: Frame) -> Self {
        Self(self.0, frame)
    }

    /// Gives the kernel's mean time for one packet.
    pub fn send(&self, packets: u32) -> Duration {
        let xdp: &Xdp = self.0.ebpf.program(self.0.name).unwrap().try_into().unwrap();
        let options =
            TestRunOptions { data_in: Some(&self.1), repeat: packets, ..Default::default() };
        let result = xdp.test_run(options).unwrap();
        assert_ne!(result.return_value, 0, "the driver did not reach its subject");
        result.duration
    }
}
