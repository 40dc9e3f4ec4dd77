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
    subject::{ROOM, Subject, plain_limit},
};

/// The examples, with only the keys that the previous release knows.
const EXAMPLES: [(&str, &str); 2] = [
    ("dns.toml", include_str!("policies/dns.toml")),
    ("game.toml", include_str!("policies/game.toml")),
];

pub fn run() {
    cost_of_the_root();
    compare("One plain limit", &plain_limit(), Traffic::Ipv4);
    compare("One plain limit, IPv6", &plain_limit(), Traffic::Ipv6);
    for ((name, text), port) in EXAMPLES.into_iter().zip([53, 27015]) {
        compare(name, &policy(text), Traffic::ToPort(port));
    }
}

/// With no driver in front, as on an interface.
fn cost_of_the_root() {
    let (limit, frame) = (plain_limit(), udp(v4(1)));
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

/// The driver's jump and the root's come back to back here, which costs more than the two apart.
/// So the policy's program is also timed with the driver's jump alone.
fn compare(name: &str, policy: &Policy, traffic: Traffic) {
    let [_, previous, this, one_jump] = rows(|sending| {
        let subjects = [
            Subject::only_drop(),
            Subject::previous(policy, ROOM),
            Subject::with_policy(policy, ROOM),
            Subject::without_root(policy, ROOM),
        ];
        measure(traffic, subjects, sending)
    });
    print_table(
        &format!("{name}: nanoseconds per packet in the kernel, above a program that only drops"),
        &[
            ("Previous release", previous, 0),
            ("limiter", this, 0),
            ("limiter / previous", ratio(this, previous), 2),
            ("The same, with one jump", ratio(one_jump, previous), 2),
        ],
    );
}
