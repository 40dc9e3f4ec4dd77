//! The programs of `limiter-ebpf/baselines`.

use std::time::Duration;

use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, ProgramArray},
    programs::{ProgramFd, TestRun, TestRunOptions, Xdp},
};

use crate::frames::{self, v4};

static OBJECT: &[u8] = aya::include_bytes_aligned!("baselines.o");

/// One loaded program, with maps of its own.
pub struct Baseline {
    ebpf: Ebpf,
    name: &'static str,
}

impl Baseline {
    pub fn load(name: &'static str) -> Self {
        let mut loader = EbpfLoader::new();
        if name != "textbook" {
            loader.map_max_entries("TOKENS", 1);
        }
        let mut baseline = Self { ebpf: loader.btf(None).load(OBJECT).unwrap(), name };
        baseline.xdp().load().unwrap();
        baseline
    }

    pub fn xdp(&mut self) -> &mut Xdp {
        self.ebpf.program_mut(self.name).unwrap().try_into().unwrap()
    }
}

/// Calls a program over and over inside the kernel, with a random IPv4 source from 10.0.0.0 up.
pub struct Driver(Baseline);

impl Driver {
    pub fn new(subject: &ProgramFd, sources: u32) -> Self {
        let mut driver = Baseline::load("drive");
        let mut programs = ProgramArray::try_from(driver.ebpf.map_mut("SUBJECT").unwrap()).unwrap();
        programs.set(0, subject, 0).unwrap();
        let mut sending = Array::try_from(driver.ebpf.map_mut("SENDING").unwrap()).unwrap();
        sending.set(0, sources, 0).unwrap();
        Self(driver)
    }

    /// Gives the kernel's mean time for one packet.
    pub fn send(&self, packets: u32) -> Duration {
        let frame = frames::udp(v4(0));
        let xdp: &Xdp = self.0.ebpf.program(self.0.name).unwrap().try_into().unwrap();
        let options =
            TestRunOptions { data_in: Some(&frame), repeat: packets, ..Default::default() };
        let result = xdp.test_run(options).unwrap();
        assert_ne!(result.return_value, 0, "the driver did not reach its subject");
        result.duration
    }
}
