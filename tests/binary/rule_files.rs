//! `from_files` and `to_files`.

use std::net::Ipv4Addr;

use limiter_tests::{
    frames::{changed, ip, udp, v4},
    server::{Server, assert_says, limiter, refused},
};

const POLICY: &str = "rule = [
    { name = 'hosting', from = '192.0.2.66', from_files = ['hosting.txt'], action = 'drop' },
    { name = 'retired', to_files = 'retired.txt', action = 'drop' },
]";

#[test]
#[ignore = "needs root"]
fn a_rule_s_files_are_pinned_with_it_and_written_out() {
    let server = Server::start();
    let many: String =
        (0..200_000).map(|n| format!("{}\n", Ipv4Addr::from(0x0a00_0000 + 2 * n))).collect();
    let lists = [server.file("hosting.txt", &many), server.file("retired.txt", "192.0.2.99\n")];
    let file = server.file("policy.toml", POLICY);
    assert_says(&limiter(&format!("attach eth0 --config {file}")), &["192.0.2.66 or the list /"]);
    let frames = [
        udp(v4(399_998)),
        udp(ip("192.0.2.66")),
        changed(udp(v4(1)), 30, &[192, 0, 2, 99]),
        udp(v4(399_999)),
    ];
    let passing = || frames.each_ref().map(|frame| server.passes(frame, 1));
    assert_eq!(passing(), [0, 0, 0, 1]);

    server.file("retired.txt", "192.0.2.98\n");
    assert_says(
        &limiter(&format!("apply eth0 {file} --preview")),
        &["~ rule retired", "other entries"],
    );
    lists.iter().for_each(|list| std::fs::remove_file(list).unwrap());
    assert_says(
        &refused(&format!("apply eth0 {file}")),
        &["policy.toml:2: rule.from_files: cannot read"],
    );
    limiter("upgrade eth0");
    assert_says(&limiter("explain eth0 10.0.0.2"), &["dropped by the rule hosting"]);
    limiter(&format!("apply eth0 {}", server.file("saved.toml", &limiter("status eth0 --config"))));
    assert_eq!(passing(), [0, 0, 0, 1]);
}
