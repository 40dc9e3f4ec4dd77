//! This program beside that of the release that users run, under the same policies.

use limiter_tests::{baselines::Traffic, scripted::policy};
use limiter_user::policy::Policy;

use crate::{
    cost::measure,
    print_table, ratio, rows,
    subject::{ROOM, Subject, plain_limit},
};

const EXAMPLES: [(&str, &str); 2] = [
    ("dns.toml", include_str!("../../examples/dns.toml")),
    ("game.toml", include_str!("../../examples/game.toml")),
];

pub fn run() {
    compare("One plain limit", &plain_limit(), Traffic::Ipv4);
    compare("One plain limit, IPv6", &plain_limit(), Traffic::Ipv6);
    for ((name, text), port) in EXAMPLES.into_iter().zip([53, 27015]) {
        compare(name, &policy(text), Traffic::ToPort(port));
    }
}

fn compare(name: &str, policy: &Policy, traffic: Traffic) {
    let [_, previous, this] = rows(|sending| {
        let subjects = [
            Subject::only_drop(),
            Subject::previous(policy, ROOM),
            Subject::with_policy(policy, ROOM),
        ];
        measure(traffic, subjects, sending)
    });
    print_table(
        &format!("{name}: nanoseconds per packet in the kernel, above a program that only drops"),
        &[
            ("Previous release", previous, 0),
            ("limiter", this, 0),
            ("limiter / previous", ratio(this, previous), 2),
        ],
    );
}
