use std::process::{Command, Stdio};

use aya::programs::XdpMode;
use limiter_tests::{
    baselines::Baseline,
    server::{Server, assert_says, binary, command, limiter, pins, refusal, refused, shell},
};

const ATTACH: &str = "attach eth0 --rate 10pps";

/// Runs `attach` under another program, which must make it fail and leave the host untouched.
fn attach_refused_under(wrapper: &[&str]) -> String {
    let mut command = Command::new(wrapper[0]);
    let message = refusal(
        command.args(&wrapper[1..]).arg(binary()).args(ATTACH.split(' ')).output().unwrap(),
    );
    assert!(!shell("ip link show eth0").contains("xdp"));
    assert_eq!(pins(), "");
    message
}

#[test]
#[ignore = "needs root"]
fn an_unknown_interface_is_refused_with_the_known_ones() {
    let _server = Server::start();
    assert_says(&refused("attach eth7 --rate 10pps"), &["eth7", "lo, eth0"]);
}

#[test]
#[ignore = "needs root"]
fn missing_privileges_are_refused_with_the_remedy() {
    let _server = Server::start();
    assert_says(
        &attach_refused_under(&["setpriv", "--bounding-set=-sys_admin,-bpf"]),
        &["CAP_BPF", "sudo"],
    );
}

#[test]
#[ignore = "needs root"]
fn an_old_kernel_is_refused() {
    let _server = Server::start();
    assert_says(&attach_refused_under(&["setarch", "--uname-2.6"]), &["too old", "6.1"]);
}

#[test]
#[ignore = "needs root"]
fn a_missing_or_vanishing_bpffs_is_refused() {
    let _server = Server::without_bpffs();
    assert_says(&refused(ATTACH), &["not on a BPF filesystem", "mount -t bpf"]);
    let mount_then_run = r#"mount -t bpf bpf /sys/fs/bpf && exec "$0" "$@""#;
    assert_says(
        &attach_refused_under(&["unshare", "--mount", "sh", "-c", mount_then_run]),
        &["vanish", "nsenter"],
    );
}

#[test]
#[ignore = "needs root"]
fn another_xdp_program_is_named_and_left_alone() {
    let _server = Server::start();
    let mut other = Baseline::load("only_drop");
    other.xdp().attach("eth0", XdpMode::Driver).unwrap();
    let id = format!("id {}", other.xdp().info().unwrap().id());
    for line in [ATTACH, "attach eth0 --rate 10pps --mode generic", "detach eth0", "status eth0"] {
        assert_says(&refused(line), &["only_drop", &id]);
    }
    assert_says(&shell("ip link show eth0"), &[&id]);
    assert_eq!(pins(), "");
}

#[test]
#[ignore = "needs root"]
fn a_second_attach_points_to_set() {
    let _server = Server::start();
    limiter(ATTACH);
    assert_says(&refused("attach eth0 --rate 20pps"), &["already attached", "limiter set eth0"]);
    assert_says(&refused("detach eth0 --pin-dir /sys/fs/bpf/other"), &["--pin-dir"]);
    assert_says(&limiter("status eth0"), &["10pps"]);
}

#[test]
#[ignore = "needs root"]
fn commands_at_once_take_turns() {
    let _server = Server::start();
    let at_once = |lines: [&str; 3]| {
        let start =
            |line| command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        lines
            .map(start)
            .map(|mut child| child.wait().unwrap().success())
            .iter()
            .filter(|done| **done)
            .count()
    };
    assert_eq!(at_once([ATTACH; 3]), 1);
    assert_eq!(at_once(["set eth0 --rate 7pps", "set eth0 --capacity 9", "set eth0 --cost 2"]), 3);
    assert_says(&limiter("status eth0 -v"), &["7pps", "capacity 9", "2 tokens"]);
}

#[test]
#[ignore = "needs root"]
fn a_deleted_interface_is_unprotected_and_can_be_attached_again() {
    let server = Server::start();
    limiter(ATTACH);
    shell("ip link delete eth0");
    assert_says(&limiter("status"), &["eth0 is not protected"]);
    server.plug_in();
    assert_says(&refused("status eth0"), &["not protected"]);
    limiter(ATTACH);
    shell("ip link delete eth0");
    limiter("detach eth0");
    assert_eq!(pins(), "");
}
