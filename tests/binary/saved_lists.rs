//! Lists at a boot that follows a bad download.

use std::fs;

use limiter_tests::server::{
    Server, assert_says, json, limiter, refused, shell, warnings_of_attach,
};

use super::reload::{passing, route_through, with_lists};

/// Attaches with a state directory, and gives the arguments that do so again.
fn attach_saving(server: &Server) -> String {
    let attach = format!("{} --state-dir {}", with_lists(server), server.path("state"));
    assert_eq!(warnings_of_attach(&attach), "");
    attach
}

/// Gives the warnings of the attach.
fn restart(attach: &str) -> String {
    limiter("detach eth0");
    warnings_of_attach(attach)
}

fn copies(server: &Server) -> String {
    server.path("state/eth0/list-*")
}

#[test]
#[ignore = "needs root"]
fn a_list_that_is_empty_bad_or_gone_at_boot_is_as_it_was_last_in_force() {
    let server = Server::start();
    let attach = attach_saving(&server);
    let path = server.file("a.txt", "# new\n10.0.0.3\n");
    limiter("reload eth0");
    server.file("b.txt", "10.0.0.4\n");
    for text in [Some(""), Some("<html>\n"), None] {
        text.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text)).unwrap();
        assert_says(&restart(&attach), &["last good copy", "a.txt"]);
        assert_eq!(passing(&server, [1, 2, 3, 4]), [1, 1, 0, 0]);
        assert_eq!(json("status eth0")["stale_lists"][0]["path"], path);
    }
    assert_says(&limiter("explain eth0 10.0.0.3"), &["a.txt:2"]);
    server.file("a.txt", "10.0.0.1\n");
    assert_eq!(restart(&attach), "");
}

#[test]
#[ignore = "needs root"]
fn a_list_that_has_come_to_cover_the_gateway_is_held_back_at_boot() {
    let server = Server::start();
    route_through(&server, "192.0.2.254");
    let attach = attach_saving(&server);
    server.file("a.txt", "192.0.2.0/24\n");
    server.file("b.txt", "10.0.0.3\n");
    assert_says(&restart(&attach), &["last good copy", "default gateway"]);
    assert_eq!(passing(&server, [1, 2, 3]), [0, 1, 0]);

    limiter("detach eth0");
    server.file("policy.toml", "deny = ['192.0.2.254']\ndeny_files = ['a.txt']");
    assert_says(&warnings_of_attach(&attach), &["last good policy", "default gateway"]);
    assert_eq!(passing(&server, [1, 2, 3]), [0, 1, 0]);
}

#[test]
#[ignore = "needs root"]
fn a_list_that_a_reload_held_back_stays_so_at_a_boot_with_no_route_yet() {
    let server = Server::start();
    route_through(&server, "192.0.2.254");
    let attach = attach_saving(&server);
    server.file("a.txt", "192.0.2.0/24\n10.0.0.3\n");
    refused("reload eth0");
    shell("ip route del default");
    for _ in 0..2 {
        server.file("a.txt", "");
        refused("reload eth0");
        restart(&attach);
        server.file("a.txt", "192.0.2.0/24\n10.0.0.3\n");
        assert_says(&restart(&attach), &["last good copy", "default gateway"]);
        assert_eq!(passing(&server, [1, 3]), [0, 1]);
    }
    server.file("a.txt", "10.0.0.3\n");
    assert_eq!((restart(&attach), passing(&server, [1, 3])), (String::new(), [1, 0]));
}

#[test]
#[ignore = "needs root"]
fn a_copy_that_covers_a_new_gateway_does_not_keep_a_safe_file_from_attaching() {
    let server = Server::start();
    route_through(&server, "192.0.2.254");
    let attach = attach_saving(&server);
    server.file("a.txt", "192.0.2.253\n");
    limiter("reload eth0");
    server.file("a.txt", "192.0.2.254\n");
    refused("reload eth0");
    shell("ip route replace default via 192.0.2.253");
    assert_eq!(restart(&attach), "");
}

#[test]
#[ignore = "needs root"]
fn a_list_on_trial_is_copied_only_once_it_is_confirmed() {
    let server = Server::start();
    let attach = attach_saving(&server);
    for (last_step, expected) in [("save eth0", [0, 1]), ("confirm eth0", [1, 0])] {
        server.file("a.txt", "10.0.0.3\n");
        limiter(&format!("apply eth0 {} --confirm-within 1h", server.path("policy.toml")));
        limiter(last_step);
        server.file("a.txt", "");
        restart(&attach);
        assert_eq!(passing(&server, [1, 3]), expected, "{last_step}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_damaged_copy_is_never_used_and_is_made_again() {
    let server = Server::start();
    let attach = attach_saving(&server);
    shell(&format!("sed -i 's/10.0.0.1/10.0.0.9/' {}", copies(&server)));
    limiter("detach eth0");
    server.file("a.txt", "");
    assert_says(&warnings_of_attach(&attach), &["without what depends on", "the list is empty"]);
    assert_eq!(passing(&server, [1, 2, 9]), [1, 0, 1]);

    limiter("detach eth0");
    limiter(&format!("{} --state-dir {}", with_lists(&server), server.path("state")));
    server.file("a.txt", "");
    restart(&attach);
    assert_eq!(passing(&server, [1, 9]), [0, 1]);
}

#[test]
#[ignore = "needs root"]
fn a_copy_is_kept_until_an_attach_does_without_its_list() {
    let server = Server::start();
    let attach = attach_saving(&server);
    let count = || shell(&format!("ls {}", copies(&server))).lines().count();
    limiter(&format!("apply eth0 {}", server.file("other.toml", "deny_files = ['b.txt']")));
    assert_eq!(count(), 2);
    server.file("policy.toml", "deny_files = ['b.txt']");
    restart(&attach);
    assert_eq!(count(), 1);
}
