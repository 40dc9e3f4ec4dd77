//! Hosts that are set up in unusual ways.

use std::{thread::sleep, time::Duration};

use limiter_tests::{
    frames::{udp, v4},
    server::{Server, binary, limiter, shell},
};

#[test]
#[ignore = "needs root"]
fn a_ban_from_a_time_namespace_lasts_as_long_as_it_says() {
    let server = Server::start();
    limiter("attach eth0 --rate 1000pps");
    for (source, offset) in [(1, 86_400), (2, -10)] {
        let ban = format!("{} ban eth0 {} --for 2s", binary().display(), v4(source));
        shell(&format!("unshare --time --fork --monotonic={offset} {ban}"));
        assert_eq!(server.passes(&udp(v4(source)), 1), 0, "{offset}");
    }
    sleep(Duration::from_secs(2));
    assert_eq!([1, 2].map(|source| server.passes(&udp(v4(source)), 1)), [1, 1]);
}
