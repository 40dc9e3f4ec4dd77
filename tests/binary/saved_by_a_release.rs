//! A state directory that release 1f3b79a wrote, with the commands in `saved_by_1f3b79a/README`.

use limiter_tests::{
    frames::{ip, udp},
    server::{Server, assert_says, banned, limiter, shell, warnings_of_attach},
};

use super::reload::passing;

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/binary/saved_by_1f3b79a");

#[test]
#[ignore = "needs root"]
fn its_bans_allow_entries_and_lists_all_come_back() {
    let server = Server::start();
    shell(&format!("cp -R {FILES} /var/lib/limiter"));
    let attach = "attach eth0 --config /var/lib/limiter/policy.toml --state-dir /var/lib/limiter";
    for _ in 0..2 {
        let said = warnings_of_attach(attach);
        assert_says(
            &said,
            &["10.0.1.1 stays allowed", "last good copy of /var/lib/limiter/gone.txt"],
        );
        assert!(!said.contains("lost"), "{said}");
        assert_eq!(passing(&server, [1, 2, 3, 4, 5, 257, 258]), [0, 1, 0, 0, 1, 1, 0]);
        assert_eq!((server.passes(&udp(ip("2001:db8::1")), 1), banned("eth0")), (0, 4));
        assert_says(&limiter("explain eth0 10.0.0.1"), &["by sshd (root)", "by hand"]);
        assert_says(&limiter("explain eth0 10.0.0.3"), &["by the rule strict"]);
        limiter("detach eth0");
    }
}
