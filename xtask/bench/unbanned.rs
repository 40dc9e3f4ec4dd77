//! What bans cost the sources that are not banned.

use std::net::IpAddr;

use fastrand::Rng;
use limiter_tests::baselines::Traffic;
use limiter_user::policy::Prefix;

use crate::{
    cost::measure,
    print_table, ratio, rows,
    subject::{ROOM, Subject, plain_limit},
};

pub fn run() {
    let mut random = Rng::with_seed(3);
    let mut address = || IpAddr::from(random.u32(..).to_be_bytes());
    let banned: Vec<_> = (0..100_000).map(|_| Prefix::new(address(), 32).unwrap()).collect();
    let [_, none, one, many] = rows(|sending| {
        let subjects = [
            Subject::only_drop(),
            Subject::limiter(ROOM),
            Subject::with_bans(&plain_limit(), ROOM, &banned[..1]),
            Subject::with_bans(&plain_limit(), ROOM, &banned),
        ];
        measure(Traffic::Scattered, subjects, sending)
    });
    print_table(
        "One plain limit beside bans: nanoseconds per packet in the kernel, above the floor",
        &[
            ("No bans", none, 0),
            ("One ban", one, 0),
            ("100,000 bans", many, 0),
            ("One / none", ratio(one, none), 2),
            ("100,000 / none", ratio(many, none), 2),
            ("Target, at most", [1.3; 5], 2),
        ],
    );
}
