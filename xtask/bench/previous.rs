//! This program beside that of the release that users run, under the same policies.

use aya::programs::{TestRun, TestRunOptions};
use limiter_tests::{
    baselines::Traffic,
    frames::{udp, v4},
    scripted::policy,
};
use limiter_user::policy::Policy;

use crate::{
    cost::measure,
    median, print_table, ratio, rows,
    subject::{DNS, GAME, ROOM, Subject, WEB, plain_limit},
};

const EXAMPLES: [(&str, &str, Traffic); 3] = [
    ("dns.toml", DNS, Traffic::ToPort(53)),
    ("game.toml", GAME, Traffic::ToPort(27015)),
    ("web.toml", WEB, Traffic::Syn(443)),
];

pub fn run() {
    cost_of_the_root();
    compare("One plain limit", &plain_limit(), Traffic::Ipv4);
    for (name, text, traffic) in EXAMPLES {
        compare(name, &policy(text), traffic);
        compare(&format!("{name}, where all passes"), &policy(&without_refusals(text)), traffic);
    }
}

/// The same rules and limits, at rates that no CPU reaches.
fn without_refusals(text: &str) -> String {
    let lines = text.lines().filter(|line| !line.starts_with("capacity")).map(|line| match line {
        _ if !line.starts_with("rate") => line,
        _ if line.contains("bit") => "rate = '400gbit'",
        _ => "rate = '100Mpps'",
    });
    Vec::from_iter(lines).join("\n")
}

/// With no driver in front, as on an interface.
fn cost_of_the_root() {
    let limit = plain_limit();
    let frame = udp(v4(1));
    let mut subjects = [Subject::with_policy(&limit, ROOM), Subject::without_root(&limit, ROOM)];
    let mut round = || {
        let options =
            || TestRunOptions { data_in: Some(&frame), repeat: 500_000, ..Default::default() };
        let [with, without] =
            subjects.each_mut().map(|subject| subject.xdp().test_run(options()).unwrap().duration);
        with.as_nanos() as f64 - without.as_nanos() as f64
    };
    println!("\nThe root program costs {:.0} ns", median((0..25).map(|_| round()).collect()));
}

fn compare(name: &str, policy: &Policy, traffic: Traffic) {
    let [floor, previous, this] = rows(|sending| {
        let subjects = [
            Subject::only_drop(),
            Subject::previous(policy, ROOM),
            Subject::with_policy(policy, ROOM),
        ];
        measure(traffic, subjects, sending)
    });
    print_table(
        &format!("{name}: nanoseconds per packet in the kernel, above the floor"),
        &[
            ("The floor", floor, 0),
            ("Previous release", previous, 0),
            ("limiter", this, 0),
            ("limiter / previous", ratio(this, previous), 2),
        ],
    );
}
