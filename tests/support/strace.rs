//! Runs `limiter` under strace, to fail it or kill it at one system call.

use std::{
    collections::{HashMap, HashSet},
    process::{Command, Output},
};

use crate::server::binary;

/// A question mark allows for a call that this architecture does not have.
const CALLS: &str = "bpf,?mkdir,mkdirat,?unlink,unlinkat,?rmdir,?rename,?renameat,renameat2,?symlink,\
                     symlinkat,linkat,sendto,sendmsg,openat,statx,write,fsync,fdatasync";

/// One system call of a command.
#[derive(Clone, Debug)]
pub struct Step {
    call: String,
    /// Among the calls of that name.
    nth: u32,
    /// As strace shows it.
    pub text: String,
    /// Whether it changes anything that outlasts the process.
    pub is_lasting: bool,
}

impl Step {
    pub fn kill(&self, line: &str) -> Output {
        self.inject(line, &format!("signal=KILL:when={}", self.nth))
    }

    pub fn fail(&self, line: &str) -> Output {
        self.inject(line, &format!("error=ENOMEM:when={}", self.nth))
    }

    /// Fails every later call of that name too.
    pub fn fail_from_here(&self, line: &str, error: &str) -> Output {
        self.inject(line, &format!("error={error}:when={}+", self.nth))
    }

    fn inject(&self, line: &str, fault: &str) -> Output {
        let trace = format!("trace={}", self.call);
        let inject = format!("inject={}:{fault}", self.call);
        strace(&["-o", "/dev/null", "-e", &trace, "-e", &inject], line)
    }
}

/// Runs a command, which must succeed, and gives its calls that concern pins, the network's devices
/// or files whose paths hold `state`.
pub fn steps_of(line: &str, state: &str) -> Vec<Step> {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let output = strace(
        &["-y", "-o", trace.path().to_str().unwrap(), "-e", &format!("trace={CALLS}")],
        line,
    );
    assert!(output.status.success(), "`{line}`: {}", String::from_utf8_lossy(&output.stderr));
    let mut counts = HashMap::new();
    let mut pinned_maps = HashSet::new();
    let mut steps = Vec::new();
    for text in std::fs::read_to_string(trace.path()).unwrap().lines() {
        let Some((call, arguments)) = text.split_once('(') else { continue };
        let nth = *counts.entry(call.to_owned()).and_modify(|nth| *nth += 1).or_insert(1);
        let has_any = |words: &[&str]| words.iter().any(|word| arguments.contains(word));
        let is_lasting = match call {
            "bpf" => is_lasting_bpf(arguments, &mut pinned_maps),
            "sendto" | "sendmsg" => has_any(&["RTM_NEW", "RTM_SET", "RTM_DEL"]),
            // What the command prints may name them too.
            "write" if arguments.starts_with("1<") || arguments.starts_with("2<") => continue,
            _ if !has_any(&["/sys/fs/bpf", state]) => continue,
            "openat" => has_any(&["O_CREAT"]),
            _ => call != "statx",
        };
        steps.push(Step { call: call.into(), nth, text: text.into(), is_lasting });
    }
    steps
}

fn is_lasting_bpf(arguments: &str, pinned_maps: &mut HashSet<u32>) -> bool {
    let number_after = |mark: &str| {
        let (_, rest) = arguments.rsplit_once(mark)?;
        rest.split('<').next()?.parse::<u32>().ok()
    };
    let command = arguments.split(',').next().unwrap_or_default();
    match (command, number_after(") = ")) {
        ("BPF_OBJ_GET", Some(descriptor)) => _ = pinned_maps.insert(descriptor),
        ("BPF_MAP_CREATE", Some(descriptor)) => _ = pinned_maps.remove(&descriptor),
        _ => {}
    }
    let is_write = command.starts_with("BPF_MAP_UPDATE") || command.starts_with("BPF_MAP_DELETE");
    let is_to_a_pin = number_after("map_fd=").is_some_and(|map| pinned_maps.contains(&map));
    command == "BPF_OBJ_PIN" || command.starts_with("BPF_LINK_") || (is_write && is_to_a_pin)
}

fn strace(options: &[&str], line: &str) -> Output {
    Command::new("strace")
        .args(options)
        .arg(binary())
        .args(line.split_whitespace())
        .output()
        .unwrap()
}
