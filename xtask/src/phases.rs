//! Times the parts of a long task, so that whoever makes one slower sees it.

use std::time::{Duration, Instant};

use anyhow::Result;

#[derive(Default)]
pub struct Phases(Vec<(&'static str, Duration)>);

impl Phases {
    pub fn run<T>(&mut self, name: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        eprintln!("==> {name}");
        let started = Instant::now();
        let result = work();
        self.0.push((name, started.elapsed()));
        result
    }

    pub fn print(&self) {
        let total = ("in all", self.0.iter().map(|(_, time)| time).sum());
        println!();
        for (name, time) in self.0.iter().chain([&total]) {
            println!("{:3} min {:02} s  {name}", time.as_secs() / 60, time.as_secs() % 60);
        }
    }
}
