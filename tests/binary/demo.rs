use std::{
    io::{BufRead, BufReader},
    process::Stdio,
    time::{Duration, Instant},
};

use aya::programs::loaded_programs;
use limiter_tests::server::{Server, command, limiter, pins};
use rustix::process::{Pid, Signal, kill_process};

#[test]
#[ignore = "needs root"]
fn the_demo_holds_each_flood_and_spares_the_polite_clients() {
    let _server = Server::without_bpffs();
    let shown = limiter("demo");
    let counts_of = |source: &str| -> [u64; 2] {
        let row: Vec<_> = shown
            .lines()
            .find(|line| line.starts_with(source))
            .unwrap()
            .split_whitespace()
            .collect();
        [row[1], row[4]].map(|count| count.replace(',', "").parse().unwrap())
    };
    assert_eq!(counts_of("192.0.2.10"), [500, 0]);
    let [passed, dropped] = counts_of("192.0.2.66");
    assert!(passed + dropped == 100_000 && (5000..dropped).contains(&passed), "{shown}");

    let shares: Vec<f64> = shown
        .lines()
        .filter_map(|line| line.split_once("% of the clients' packets arrived")?.0.parse().ok())
        .collect();
    assert!(matches!(shares[..], [0.0..60.0, 98.0..=100.0]), "first-come, then fair: {shown}");
}

#[test]
#[ignore = "needs root"]
fn an_interrupted_demo_leaves_nothing_behind() {
    let _server = Server::start();
    let programs = || loaded_programs().flatten().map(|program| program.id()).collect::<Vec<_>>();
    let before = programs();
    let mut demo = command("demo").stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(demo.stdout.take().unwrap());
    output.read_line(&mut String::new()).unwrap();
    let loaded: Vec<_> = programs().into_iter().filter(|id| !before.contains(id)).collect();
    assert!(!loaded.is_empty());

    kill_process(Pid::from_child(&demo), Signal::INT).unwrap();
    demo.wait().unwrap();
    let started = Instant::now();
    while programs().iter().any(|id| loaded.contains(id)) {
        assert!(started.elapsed() < Duration::from_secs(20), "the demo's program is still loaded");
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(pins(), "");
}
