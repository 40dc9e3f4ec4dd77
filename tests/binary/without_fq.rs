use limiter_tests::server::{Server, assert_says, limiter, network, pins, refused};

#[test]
#[ignore = "needs root, and a kernel without fq"]
fn a_delay_is_refused_with_the_alternatives_and_changes_nothing() {
    let _server = Server::start();
    let before = network();
    assert_says(&limiter("doctor eth0"), &["no fq", "the action `delay`"]);
    assert_says(&refused("attach eth0 --rate 20mbit --action delay"), &["no fq", "drop or ecn"]);
    assert_eq!((network(), pins()), (before.clone(), String::new()));
    limiter("attach eth0 --rate 20mbit");
    let pinned = pins();
    assert_says(&refused("set eth0 --action delay --direction both"), &["no fq"]);
    assert_eq!((network(), pins()), (before, pinned));
    limiter("set eth0 --action delay --dry-run");
}
