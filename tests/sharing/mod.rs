//! Whole floods through the data path in this process, which needs no root. `bytecode::sharing`
//! shows that the kernel gives the same verdicts.

mod false_alarms;
mod floods;
mod known;
mod learning;
mod surges;

use std::time::Duration;

use limiter_tests::{
    floods::{Outcome, Workload, one_by_one},
    scripted::Pass,
};
use limiter_user::{cli::policy_from_flags, offline::Engine, policy::Policy};

fn engine(flags: &str) -> Engine {
    engine_on_link(flags, 1000)
}

fn engine_on_link(flags: &str, megabits: u64) -> Engine {
    Engine::on_link(policy_from_flags(Policy::default(), flags).unwrap(), 1 << 18, megabits)
}

fn passes(engine: &Engine, time: Duration, frame: &[u8]) -> bool {
    engine.send(time.as_nanos() as u64, &frame) == Pass
}

fn run(engine: &Engine, workload: Workload) -> Outcome {
    let outcome = workload.run(&mut one_by_one(|time, frame| passes(engine, time, frame)));
    let Workload { flood, course, flood_per_second, .. } = workload;
    println!("{flood:?} {course:?} {flood_per_second}: {outcome:.4?}");
    outcome
}
