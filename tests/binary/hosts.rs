//! Hosts that are set up in unusual ways.

use std::{process::Stdio, thread::sleep, time::Duration};

use limiter_tests::{
    frames::{udp, v4},
    server::{Server, assert_says, binary, command, json, limiter, packets, pins, refused, shell},
};
use limiter_user::attachment::{DEFAULT_PIN_DIR, Editor, PinRoot};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

#[test]
#[ignore = "needs root"]
fn a_ban_from_a_time_namespace_lasts_as_long_as_it_says() {
    let server = Server::start();
    limiter("attach eth0 --rate 1000pps");
    // The first ban loads a program, which could take up all of a short one.
    limiter("ban eth0 10.0.0.9");
    for (source, offset) in [(1, 86_400), (2, -10)] {
        let ban = format!("{} ban eth0 {} --for 2s", binary().display(), v4(source));
        shell(&format!("unshare --time --fork --monotonic={offset} {ban}"));
        assert_eq!(server.passes(&udp(v4(source)), 1), 0, "{offset}");
    }
    sleep(Duration::from_secs(2));
    assert_eq!([1, 2].map(|source| server.passes(&udp(v4(source)), 1)), [1, 1]);
}

const POSSIBLE: &str = "/sys/devices/system/cpu/possible";

#[test]
#[ignore = "needs root"]
fn the_highest_cpu_is_limited_though_the_numbers_have_gaps() {
    let server = Server::start();
    let allowed = sched_getaffinity(None).unwrap();
    let highest = (0..CpuSet::MAX_CPU).rfind(|cpu| allowed.is_set(*cpu)).unwrap();
    let mut only = CpuSet::new();
    only.set(highest);
    sched_setaffinity(None, &only).unwrap();
    shell(&format!("mount --bind {} {POSSIBLE}", server.file("cpus", &format!("{highest}\n"))));
    limiter("attach eth0 --rate 10/min --capacity 10");
    assert_eq!(server.passes(&udp(v4(1)), 100), 10);

    // An earlier release left too few places on such a host.
    server.file("cpus", &format!("0,{}\n", highest + 2));
    assert_says(&refused("status eth0"), &["not protected", "CPU", "limiter detach eth0"]);
}

#[test]
#[ignore = "needs root"]
fn thirty_interfaces_attach_at_once_and_none_waits_for_a_busy_one() {
    let _server = Server::start();
    limiter("attach eth0 --rate 10pps");
    let busy = Editor::open(&PinRoot::new(DEFAULT_PIN_DIR.into()), "eth0").unwrap();
    shell("for n in $(seq 15); do ip link add a$n type veth peer name b$n; done");
    let names: Vec<_> = (1..=15).flat_map(|n| [format!("a{n}"), format!("b{n}")]).collect();
    let at_once = |verb: &str, flags: &str| {
        let run = |name: &String| limiter(&format!("{verb} {name} {flags}"));
        std::thread::scope(|scope| names.iter().for_each(|name| drop(scope.spawn(|| run(name)))));
    };
    let mut waiting = command("set eth0 --rate 20pps").stdout(Stdio::null()).spawn().unwrap();
    sleep(Duration::from_secs(1));
    limiter("attach a1 --rate 10pps");
    limiter("detach a1");
    assert!(waiting.try_wait().unwrap().is_none());
    drop(busy);
    assert!(waiting.wait().unwrap().success());

    at_once("attach", "--rate 10pps --max-sources 64");
    let listed = json("status");
    let protected = listed["interfaces"].as_array().unwrap().iter();
    assert_eq!(protected.filter(|status| status["protected"] == true).count(), 31);
    at_once("detach", "");
    limiter("detach eth0");
    assert_eq!(pins(), "");
}

#[test]
#[ignore = "needs root"]
fn each_of_many_possible_cpus_takes_less_memory_and_drops_are_counted_as_ever() {
    let server = Server::start();
    shell(&format!("mount --bind {} {POSSIBLE}", server.file("cpus", "0-255\n")));
    let attached = limiter("attach eth0 --rate 1/hour --capacity 10");
    assert_says(&attached, &["KiB each for 256 possible CPUs", "196"]);
    let frames: Vec<_> = (0..90_000).map(|n| udp(v4(n % 3000))).collect();
    server.sender().send_all(&frames);
    limiter("upgrade eth0 --max-sources 100000");
    let stats = json("stats eth0 --top 3000");
    let sources = stats["sources"].as_array().unwrap();
    assert_eq!((packets(&stats), sources.len()), ((30_000, 60_000), 3000));
    assert!(sources.iter().all(|source| packets(source) == (10, 20)));
}
