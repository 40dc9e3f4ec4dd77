//! strace kills the command as it enters each system call that could change the host.

use std::{collections::HashMap, os::unix::process::ExitStatusExt, process::Command};

use limiter_tests::{
    frames::{udp, v4},
    server::{Server, binary, command, limiter, network, pins, shell},
};

use super::extent;

/// A question mark allows for a call that this architecture does not have.
const CALLS: &str =
    "bpf,?mkdir,mkdirat,?unlink,unlinkat,?rmdir,?rename,?renameat,renameat2,sendto,sendmsg";

/// The other commands of `bpf` make or read only what dies with the process.
const LASTING: [&str; 6] =
    ["OBJ_PIN", "LINK_CREATE", "LINK_UPDATE", "LINK_DETACH", "MAP_UPDATE", "MAP_DELETE"];

const LIMIT: &str = "{ name = 'in', limit = [{ rate = '1/day', capacity = 3 }] }";
const OUTGOING: &str = "{ name = 'out', direction = 'egress', limit = [{ rate = '9pps' }] }";

#[test]
#[ignore = "needs root"]
fn a_killed_attach_leaves_the_old_state_or_the_new() {
    kill_at_every_step(None, "attach eth0 --config both");
}

#[test]
#[ignore = "needs root"]
fn a_killed_apply_leaves_the_old_state_or_the_new() {
    kill_at_every_step(Some("incoming"), "apply eth0 both");
    kill_at_every_step(Some("both"), "apply eth0 incoming");
}

#[test]
#[ignore = "needs root"]
fn a_killed_upgrade_leaves_the_old_state_or_the_new() {
    kill_at_every_step(Some("both"), "upgrade eth0 --max-sources 1024");
}

#[test]
#[ignore = "needs root"]
fn a_killed_detach_leaves_the_old_state_or_the_new() {
    kill_at_every_step(Some("both"), "detach eth0");
}

mod with_tcx {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_killed_command_in_tc_mode_leaves_the_old_state_or_the_new() {
        kill_at_every_step(None, "attach eth0 --mode tc --config both");
        kill_at_every_step(Some("incoming --mode tc"), "apply eth0 both");
        kill_at_every_step(Some("both --mode tc"), "detach eth0");
    }
}

fn kill_at_every_step(first_policy: Option<&str>, line: &str) {
    kill_after(limiter, first_policy, line);
}

/// `release` attaches the first policy.
fn kill_after(release: fn(&str) -> String, first_policy: Option<&str>, line: &str) {
    let server = Server::start();
    server.file("incoming", &format!("rule = [{LIMIT}]"));
    server.file("both", &format!("deny = '10.0.0.9'\nrule = [{LIMIT}, {OUTGOING}]"));
    let trace = server.file("trace", "");
    std::env::set_current_dir(std::path::Path::new(&trace).parent().unwrap()).unwrap();
    let traced = |options: &[&str]| {
        let mut strace = Command::new("strace");
        strace.args(["-o", &trace, "-e", &format!("trace={CALLS}")]).args(options);
        strace.arg(binary()).args(line.split(' ')).output().unwrap().status
    };
    let prepare = || {
        if let Some(policy) = first_policy {
            release(&format!("attach eth0 --config {policy}"));
            server.sender().send(&udp(v4(1)), 3);
        }
    };
    let untouched = network();
    let clean_up = || {
        command("detach eth0").output().unwrap();
        assert_eq!((pins(), network()), (String::new(), untouched.clone()));
    };

    prepare();
    let old = state(&server);
    assert!(traced(&[]).success());
    let new = state(&server);
    assert_ne!(old, new);
    clean_up();

    let steps = steps(&std::fs::read_to_string(&trace).unwrap());
    assert!(steps.len() >= 10, "{steps:?}");
    eprint!("{} steps ", steps.len());
    for (call, nth) in steps.iter().rev().step_by(extent(steps.len() / 3, 1)) {
        prepare();
        let killed = traced(&["-e", &format!("inject={call}:signal=KILL:when={nth}")]);
        assert_eq!(killed.signal(), Some(libc::SIGKILL), "{call} {nth}");
        let found = state(&server);
        assert!(found == old || found == new, "killed at {call} {nth}: {found}");
        if found == old {
            limiter(line);
            assert_eq!(state(&server), new, "repeated after a kill at {call} {nth}");
        }
        clean_up();
    }
}

/// Each step's system call, and how many of that call there have been.
fn steps(trace: &str) -> Vec<(String, u32)> {
    let mut counts = HashMap::new();
    let step = |line: &str| {
        let (call, arguments) = line.split_once('(')?;
        let nth = *counts.entry(call.to_owned()).and_modify(|nth| *nth += 1).or_insert(1);
        (call != "bpf" || LASTING.iter().any(|command| arguments.contains(command)))
            .then(|| (call.to_owned(), nth))
    };
    trace.lines().filter_map(step).collect()
}

/// What limiter says is in force, once traffic has shown that it is.
fn state(server: &Server) -> String {
    let status = command("status eth0 --json").output().unwrap();
    let is_protected = status.status.success();
    if !is_protected {
        assert!(!shell("ip link show eth0").contains("xdp"));
        assert_eq!(server.passes_tc(&udp(v4(1)), 4), 4);
        return "unprotected".into();
    }
    let status: serde_json::Value = serde_json::from_slice(&status.stdout).unwrap();
    assert_eq!(shell("ip link show eth0").contains("xdp"), status["mode"] != "tc");
    let (policy, slots) = (limiter("status eth0 --config"), &status["table"]["slots"]);
    // The first source emptied its bucket before the command, or does so now after an attach.
    let had_tokens = server.passes_tc(&udp(v4(1)), 4) > 0;
    assert!(!had_tokens || limiter("stats eth0 --json").contains(r#""passed":{"packets":3,"#));
    assert_eq!(server.passes_tc(&udp(v4(1)), 4), 0);
    format!("{policy}{slots} slots")
}

mod with_releases {
    use limiter_tests::previous::previous;

    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_killed_upgrade_from_the_previous_release_leaves_the_old_state_or_the_new() {
        kill_after(previous, Some("both"), "upgrade eth0 --max-sources 1024");
    }
}
