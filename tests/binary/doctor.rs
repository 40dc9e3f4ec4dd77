use aya::programs::XdpMode;
use limiter_tests::{
    baselines::Baseline,
    server::{Server, assert_says, command, limiter, pins, refused, shell},
};

#[test]
#[ignore = "needs root"]
fn the_doctor_says_what_each_finding_prevents_and_changes_nothing() {
    let _server = Server::start();
    shell("ip link add br0 type bridge");
    assert_says(
        &limiter("doctor eth0"),
        &["Linux", "enough to attach", "supports native XDP", "none merges"],
    );
    assert_says(
        &limiter("doctor"),
        &["br0", "does not offer native XDP", "generic mode", "physical device"],
    );
    assert_eq!(pins(), "");

    let mut other = Baseline::load("only_drop");
    other.xdp().attach("eth0", XdpMode::Driver).unwrap();
    let output = command("doctor eth0 --pin-dir /proc/limiter").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_says(
        &String::from_utf8(output.stdout).unwrap(),
        &["only_drop", "not on a BPF filesystem", "mount -t bpf"],
    );
}

#[test]
#[ignore = "needs root"]
fn the_doctor_and_attach_both_name_a_jit_compiler_that_is_off() {
    let _server = Server::start();
    // The real setting is the whole machine's, so this is a stand-in that only the server sees.
    shell("mount -t tmpfs tmpfs /proc/sys/net/core && echo 0 > /proc/sys/net/core/bpf_jit_enable");
    let advice = ["JIT compiler is off", "sysctl net.core.bpf_jit_enable=1"];
    let output = command("doctor eth0").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_says(&String::from_utf8(output.stdout).unwrap(), &advice);
    assert_says(&refused("attach eth0 --rate 10pps"), &advice);
    assert_eq!(pins(), "");

    // This is on, with a trace for debugging.
    shell("echo 2 > /proc/sys/net/core/bpf_jit_enable");
    limiter("doctor eth0");
}
