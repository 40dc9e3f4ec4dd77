//! Runs each test as root, in a process of its own. Threads of one process would lend their open
//! locks, links and devices to each other's children.

use std::{
    fs::{self, File},
    path::Path,
    process::{Command, Stdio},
    sync::Mutex,
    thread,
    time::Instant,
};

use anyhow::{Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity};
use xshell::Shell;

use crate::setup;

/// How much of its work a test does, where it has a short form.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Short,
    Whole,
}

pub struct Runner<'a> {
    pub binary: &'a Path,
    pub extent: Extent,
}

impl Runner<'_> {
    /// Runs every test, even after one has failed.
    pub fn run(&self, tests: &[String], at_once: usize) -> Result<()> {
        let queue = Mutex::new(tests.iter());
        let next = || queue.lock().expect("taking a name cannot panic").next();
        let work = |cpu| self.failures_among(std::iter::from_fn(next), cpu);
        let allowed = sched_getaffinity(None)?;
        let cpus = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).cycle().take(at_once);
        let failures: Result<Vec<_>> = thread::scope(|scope| {
            let workers: Vec<_> = cpus.map(|cpu| scope.spawn(move || work(cpu))).collect();
            workers.into_iter().map(|worker| worker.join().expect("a worker panicked")).collect()
        });
        let failures = failures?.concat();
        println!("{} passed; {} failed", tests.len() - failures.len(), failures.len());
        ensure!(failures.is_empty(), "these tests failed:\n  {}", failures.join("\n  "));
        Ok(())
    }

    fn failures_among<'t>(
        &self,
        tests: impl Iterator<Item = &'t String>,
        cpu: usize,
    ) -> Result<Vec<&'t str>> {
        let shell = crate::shell()?;
        let mut failures = Vec::new();
        for test in tests {
            if !self.passes(&shell, test, cpu)? {
                failures.push(test.as_str());
            }
        }
        Ok(failures)
    }

    fn passes(&self, shell: &Shell, test: &str, cpu: usize) -> Result<bool> {
        // A pipe would stay open for as long as any program that a failed test left behind.
        let directory = shell.create_temp_dir()?;
        let log_path = directory.path().join("log");
        let log = File::create(&log_path)?;
        let mut command = self.command(shell, test, cpu);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);

        let started = Instant::now();
        let status = command.status()?;
        let seconds = started.elapsed().as_secs_f64();
        let verdict = if status.success() { "ok".into() } else { format!("FAILED with {status}") };
        let is_quiet = status.success() && self.extent == Extent::Short;
        let printed = if is_quiet { Vec::new() } else { fs::read(log_path)? };
        print!("test {test} ... {verdict} ({seconds:.1} s)\n{}", String::from_utf8_lossy(&printed));
        Ok(status.success())
    }

    fn command(&self, shell: &Shell, test: &str, cpu: usize) -> Command {
        // These times only end a test that hangs.
        let (variables, longest): (&[&str], _) = match self.extent {
            Extent::Short => (&[], "15m"),
            Extent::Whole => (&["LIMITER_STRESS=1"], "6h"),
        };
        let mut command = setup::as_root(shell, "env").args(variables);
        // Each CPU has its own drop cache and looks for floods by itself, and a busy scheduler
        // would move a script of packets between them. A test that races picks its own CPUs.
        if test.starts_with("bytecode::") {
            command = command.args(["taskset", "--cpu-list", &cpu.to_string()]);
        }
        command
            .args(["timeout", "--foreground", "--verbose", longest])
            .arg(self.binary)
            .args(["--include-ignored", "--nocapture", "--exact", test])
            .into()
    }
}
