//! What the tests and the benchmark share: frames, sockets, and limiters to send them to.

pub mod baselines;
pub mod cluster;
pub mod daemon;
pub mod everywhere;
pub mod floods;
pub mod frames;
pub mod fuzz;
mod fuzz_redis;
pub mod gateway;
pub mod iperf;
pub mod paced;
pub mod previous;
pub mod router;
pub mod scripted;
pub mod server;
pub mod sockets;
pub mod strace;
pub mod streams;
pub mod terminal;
pub mod wire;

/// Keeps the calling thread on one CPU.
pub fn pin_to_cpu(cpu: usize) {
    let mut set = rustix::thread::CpuSet::new();
    set.set(cpu);
    rustix::thread::sched_setaffinity(None, &set).expect("this needs two CPUs");
}

/// Runs `work` on CPUs 0 and 1 at once, and gives both results.
pub fn on_two_cpus<T: Send>(work: impl Fn(usize) -> T + Sync) -> [T; 2] {
    let work = &work;
    let start = &std::sync::Barrier::new(2);
    std::thread::scope(|scope| {
        let threads = [0, 1].map(|cpu| {
            scope.spawn(move || {
                pin_to_cpu(cpu);
                start.wait();
                work(cpu)
            })
        });
        threads.map(|thread| thread.join().unwrap())
    })
}
