//! What a cluster costs: for each packet, for a node's CPU and for Redis.

use std::time::{Duration, Instant};

use limiter_tests::{
    baselines::{Driver, Traffic},
    cluster::{Node, Redis, nodes},
    daemon::Daemon,
    pin_to_cpu,
    server::json,
};
use limiter_user::{cli::policy_from_flags, policy::Policy};

use crate::{
    cost::time,
    print_table, ratio, rows,
    subject::{Quota, ROOM, Subject},
};

const BUSY: u32 = 10_000;
const DURATION: Duration = Duration::from_secs(10);

pub fn run() {
    // Test servers move their thread into namespaces, and what they start stays on its CPU.
    for part in [plain, under_a_total, load] {
        std::thread::spawn(move || {
            pin_to_cpu(1);
            part();
        })
        .join()
        .unwrap();
    }
}

fn plain() {
    per_packet("One plain limit", &Quota::USUAL.flags());
}

fn under_a_total() {
    per_packet("With a total", &format!("{} --total-rate 200kpps", Quota::USUAL.flags()));
}

fn per_packet(title: &str, flags: &str) {
    let directory = xshell::Shell::new().unwrap().create_temp_dir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let [member, _peer] = nodes(&format!("{flags} --max-sources {ROOM}"), &redis.url());
    let policy = policy_from_flags(Policy::default(), flags).unwrap();
    pin_to_cpu(0);
    let [_, alone, clustered] = rows(|sending| {
        let mut subjects = [Subject::only_drop(), Subject::with_policy(&policy, ROOM)];
        let [floor, alone] =
            subjects.each_mut().map(|subject| subject.driver(Traffic::Ipv4, sending));
        time([floor, alone, driver(&member, sending)], sending)
    });
    print_table(
        &format!("{title}: nanoseconds per packet in the kernel, with `serve` on the other CPU"),
        &[
            ("Alone", alone, 0),
            ("In a cluster", clustered, 0),
            ("Ratio", ratio(clustered, alone), 2),
        ],
    );
}

fn load() {
    let directory = xshell::Shell::new().unwrap().create_temp_dir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let nodes = nodes::<3>("--rate 100pps --capacity 20", &redis.url());
    pin_to_cpu(0);
    let drivers = nodes.each_ref().map(|node| driver(node, BUSY));
    // Each call also sleeps for longer than it sends, so one thread could not flood them all.
    let flood = |duration| {
        let started = Instant::now();
        std::thread::scope(|scope| {
            for driver in &drivers {
                scope.spawn(move || {
                    while started.elapsed() < duration {
                        driver.send(5 * BUSY);
                    }
                });
            }
        });
    };
    let info = |name: &str| -> f64 {
        redis
            .run("info stats")
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.parse().ok())
            .unwrap()
    };

    let read = || {
        let stats = nodes.each_ref().map(|node| node.within(|| json("stats eth0")));
        let [passed, dropped] = ["passed", "dropped"].map(|verdict| {
            stats.iter().map(|stats| stats[verdict]["packets"].as_f64().unwrap()).sum()
        });

        let [commands, input, output] =
            ["total_commands_processed", "total_net_input_bytes", "total_net_output_bytes"]
                .map(info);
        [
            cpu_seconds(nodes[0].serve()),
            cpu_seconds(&redis.daemon),
            commands,
            input + output,
            passed,
            passed + dropped,
        ]
    };
    flood(DURATION / 5);
    let before = read();
    let started = Instant::now();
    flood(DURATION);
    let after = read();
    let seconds = started.elapsed().as_secs_f64();
    let [serve, redis, commands, bytes, passed, sent] =
        std::array::from_fn(|index| (after[index] - before[index]) / seconds);
    println!(
        "\nThree nodes, {BUSY} sources flooding each: `serve` takes {:.1}% of a CPU, and Redis {:.1}% for \
         {commands:.0} commands and {:.1} MB a second. Of {:.2} allowances sent, {:.2} pass.",
        serve * 100.0,
        redis * 100.0,
        bytes / 1e6,
        sent / 100.0 / f64::from(BUSY),
        passed / 100.0 / f64::from(BUSY),
    );
}

fn driver(node: &Node, sources: u32) -> Driver {
    node.within(|| Driver::on_eth0(sources))
}

fn cpu_seconds(daemon: &Daemon) -> f64 {
    let stat = procfs::process::Process::new(daemon.child.id() as i32).unwrap().stat().unwrap();
    (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64
}
