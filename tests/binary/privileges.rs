use std::process::{Command, Output};

use limiter_tests::server::{Server, assert_says, binary, limiter, pins, refusal, shell};

const TO_LOAD: [&str; 3] = ["bpf", "perfmon", "net_admin"];

/// Runs `limiter` as root with only these capabilities.
fn with_only(capabilities: &[&str], arguments: &str) -> Output {
    let kept: String = capabilities.iter().map(|name| format!(",+{name}")).collect();
    let mut setpriv = Command::new("setpriv");
    setpriv.args([&format!("--bounding-set=-all{kept}"), "--inh-caps=-all"]);
    // From its own directory, as the way there may be closed to a root without its powers.
    setpriv
        .current_dir(binary().parent().unwrap())
        .arg("./limiter")
        .args(arguments.split(' '))
        .output()
        .unwrap()
}

#[test]
#[ignore = "needs root"]
fn each_command_works_with_the_documented_capabilities_and_no_fewer() {
    let server = Server::start();
    let policy = server.file("policy.toml", "deny = '10.0.0.0/8'");
    let works = |capabilities: &[&str], line: &str| {
        let output = with_only(capabilities, line);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    };
    for line in [
        "attach eth0 --rate 10pps",
        "set eth0 --rate 20pps",
        "ban eth0 192.0.2.66",
        "upgrade eth0 --max-sources 64",
        "unban eth0 192.0.2.66",
        &format!("apply eth0 {policy} --confirm-within 1m"),
        "confirm eth0",
    ] {
        for missing in TO_LOAD {
            let fewer: Vec<_> = TO_LOAD.into_iter().filter(|name| *name != missing).collect();
            assert_says(&refusal(with_only(&fewer, line)), &["CAP_BPF"]);
        }
        works(&TO_LOAD, line);
    }
    assert_says(&refusal(with_only(&TO_LOAD, "watch eth0 -v --count 1")), &["CAP_SYS_ADMIN"]);
    works(&["sys_admin"], "watch eth0 -v --count 1 --interval 10ms");
    for line in [
        "status eth0",
        "stats eth0",
        "explain eth0 192.0.2.1",
        "watch eth0 --count 1 --interval 10ms",
        "capture eth0 -w - --for 10ms",
        "detach eth0",
    ] {
        works(&[], line);
    }
    assert_eq!(pins(), "");
}

#[test]
#[ignore = "needs root"]
fn other_users_can_neither_read_nor_change_the_state() {
    let _server = Server::start();
    shell("chmod 1777 /sys/fs/bpf && mkdir -m 755 /sys/fs/bpf/limiter");
    limiter("attach eth0 --rate 10pps");
    let mut nobody = Command::new("setpriv");
    nobody.args([
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        "sh",
        "-c",
        r#"exec "$@""#,
        "sh",
    ]);
    let as_nobody = |program: &str, line: &str| {
        let mut command = Command::new("setpriv");
        command
            .current_dir(binary().parent().unwrap())
            .args(nobody.get_args())
            .arg(program)
            .args(line.split(' '));
        command.output().unwrap()
    };
    for line in ["stats eth0", "detach eth0", "capture eth0 -w -", "serve"] {
        assert_says(&refusal(as_nobody("./limiter", line)), &["denied", "sudo"]);
    }
    assert!(!as_nobody("flock", "-n /sys/fs/bpf/limiter true").status.success());
    limiter("status eth0");
}

#[test]
#[ignore = "needs root"]
fn a_pin_directory_that_another_user_made_is_refused() {
    let _server = Server::start();
    shell("mkdir /sys/fs/bpf/limiter && chown 65534 /sys/fs/bpf/limiter");
    assert_says(
        &limiter_tests::server::refused("attach eth0 --rate 10pps"),
        &["belongs to user 65534"],
    );
}

#[test]
#[ignore = "needs root"]
fn attach_works_where_proc_hides_init() {
    let _server = Server::start();
    // Each mount of proc has its own options, so the machine's is not changed.
    shell("mount -t proc -o hidepid=2,gid=4242 proc /proc");
    let output = with_only(&TO_LOAD, "attach eth0 --rate 10pps");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert_says(&limiter("status eth0"), &["native"]);
}
