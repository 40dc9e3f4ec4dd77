//! A host of its own for one test: the real binary, a veth pair and a BPF filesystem.

use std::{
    fs::File,
    io::{Seek, Write},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    process::{Command, Output},
    time::{Duration, Instant},
};

use aya::util::KernelVersion;
use limiter_user::lab::Namespace;
use rustix::{
    mount::{MountFlags, MountPropagationFlags, mount, mount_change},
    thread::{UnshareFlags, unshare_unsafe},
};
use serde_json::Value;

use crate::wire::Wire;

/// The name of the veth at both of its ends.
pub const ETH: &str = "eth0";

const LONGEST_FLOOD: Duration = Duration::from_secs(900);

/// The calling thread, and every program that it starts, is the server.
pub struct Server {
    pub namespace: Namespace,
    pub client: Namespace,
    files: tempfile::TempDir,
}

impl Server {
    pub fn start() -> Self {
        let server = Self::without_bpffs();
        mount("bpf", "/sys/fs/bpf", "bpf", MountFlags::empty(), c"mode=700").unwrap();
        server
    }

    pub fn without_bpffs() -> Self {
        let server = Self {
            namespace: quiet_namespace(),
            client: quiet_namespace(),
            files: tempfile::tempdir().unwrap(),
        };
        server.namespace.enter().unwrap();
        // SAFETY: only `UnshareFlags::FILES` can break another thread's assumptions.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        // A new sysfs hides any bpffs of the machine's, as `ip netns exec` does.
        mount("sysfs", "/sys", "sysfs", MountFlags::empty(), None).unwrap();
        // Records go here by default, and must not reach the machine's own disk.
        mount("tmpfs", "/var/lib", "tmpfs", MountFlags::empty(), None).unwrap();
        server.plug_in();
        server
    }

    /// Writes a file in the server's own directory, and gives its path.
    pub fn file(&self, name: &str, contents: &str) -> String {
        let path = self.path(name);
        std::fs::write(&path, contents).unwrap();
        path
    }

    /// The path of `name` in the server's own directory.
    pub fn path(&self, name: &str) -> String {
        self.files.path().join(name).display().to_string()
    }

    /// How many of `times` frames come through.
    pub fn passes(&self, frame: &[u8], times: usize) -> usize {
        let receiver = self.receiver();
        self.sender().send(frame, times);
        receiver.drain().iter().filter(|received| *received == frame).count()
    }

    /// [`Self::passes`] for IPv4 frames, counted after tc.
    pub fn passes_tc(&self, frame: &[u8], times: usize) -> usize {
        let receiver = Wire::ip_receiver(&self.namespace, ETH);
        self.sender().send(frame, times);
        receiver.drain().len()
    }

    /// How many of `times` frames that the server sends reach the client.
    pub fn delivers(&self, frame: &[u8], times: usize) -> usize {
        let receiver = Wire::receiver(&self.client, ETH);
        let sender = Wire::sender(&self.namespace, ETH);
        (0..times).for_each(|_| sender.offer(frame));
        receiver.drain().len()
    }

    /// Runs `work` while `frame` floods in, and gives its result and the frames sent.
    pub fn flooded<T: Send>(&self, frame: &[u8], work: impl FnOnce() -> T + Send) -> (T, u64) {
        let sender = self.sender();
        let started = Instant::now();
        let mut sent = 0;
        std::thread::scope(|scope| {
            let work = scope.spawn(work);
            while (sent == 0 || !work.is_finished()) && started.elapsed() < LONGEST_FLOOD {
                sender.send(frame, 200);
                sent += 200;
                std::thread::sleep(Duration::from_micros(200));
            }
            (work.join().unwrap(), sent)
        })
    }

    pub fn plug_in(&self) {
        self.namespace.connect(&self.client, ETH).unwrap();
    }

    /// Gives the server 192.0.2.1 and the client 192.0.2.7.
    pub fn add_addresses(&self) {
        self.namespace.add_address(ETH, crate::frames::SERVER_V4.into(), 24).unwrap();
        self.client.add_address(ETH, [192, 0, 2, 7].into(), 24).unwrap();
    }

    pub fn sender(&self) -> Wire {
        Wire::sender(&self.client, ETH)
    }

    pub fn receiver(&self) -> Wire {
        Wire::receiver(&self.namespace, ETH)
    }

    /// Runs a shell command line on the client.
    pub fn on_client(&self, line: &str) -> String {
        self.client.run(|| Ok(shell(line))).unwrap()
    }
}

/// A namespace whose kernel sends nothing of its own, so that counts are exact.
pub fn quiet_namespace() -> Namespace {
    let namespace = Namespace::new().unwrap();
    namespace
        .run(|| Ok(std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1")?))
        .unwrap();
    namespace
}

pub fn binary() -> PathBuf {
    built("limiter")
}

/// Something that was built beside this test.
pub fn built(name: &str) -> PathBuf {
    let this = std::env::current_exe().unwrap();
    let found = this
        .ancestors()
        .skip(1)
        .take(2)
        .map(|directory| directory.join(name))
        .find(|path| path.exists());
    found.unwrap_or_else(|| panic!("{name} is not built: run the tests with `cargo xtask test`"))
}

pub fn command(arguments: &str) -> Command {
    command_of(&binary(), arguments)
}

pub fn command_of(binary: &Path, arguments: &str) -> Command {
    let mut command = Command::new(binary);
    command
        .args(arguments.split_whitespace())
        .env_remove("LIMITER_PIN_DIR")
        .env_remove("SSH_CONNECTION")
        .env_remove("SSH_CLIENT");
    command
}

/// Runs `limiter`, which must succeed, and gives what it printed.
pub fn limiter(arguments: &str) -> String {
    succeeded(command(arguments).output().unwrap(), arguments)
}

/// Runs `limiter` with this on its standard input.
pub fn fed(arguments: &str, input: &str) -> Output {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
    command(arguments).stdin(file).output().unwrap()
}

/// The addresses of the sources with these numbers, one a line.
pub fn lines_of(sources: impl Iterator<Item = u32>) -> String {
    sources.map(|source| format!("{}\n", crate::frames::v4(source))).collect()
}

/// How many prefixes are banned.
pub fn banned(interface: &str) -> usize {
    json(&format!("stats {interface}"))["bans"].as_array().unwrap().len()
}

pub fn json(arguments: &str) -> Value {
    serde_json::from_str(&limiter(&format!("{arguments} --json"))).unwrap()
}

/// The packets passed and dropped in an object of counts.
pub fn packets(counts: &Value) -> (u64, u64) {
    ["passed", "dropped"].map(|verdict| counts[verdict]["packets"].as_u64().unwrap()).into()
}

/// Runs `limiter`, which must fail with one error and a remedy, and gives the message.
pub fn refused(arguments: &str) -> String {
    refusal(command(arguments).output().unwrap())
}

/// Runs `limiter`, which must call that wrong usage, and gives the message.
pub fn wrong_usage(arguments: &str) -> String {
    errors_at_exit(2, arguments)
}

/// Runs `limiter`, which must succeed, and gives what it printed to standard error.
pub fn warnings(arguments: &str) -> String {
    errors_at_exit(0, arguments)
}

/// The same for an `attach`, without the one that a test's own mount namespace brings.
pub fn warnings_of_attach(arguments: &str) -> String {
    let all = warnings(arguments);
    all.split_inclusive('\n').filter(|line| !line.contains("private mount namespace")).collect()
}

pub fn errors_at_exit(status: i32, arguments: &str) -> String {
    let output = command(arguments).output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "`{arguments}`: {errors}");
    errors
}

pub fn refusal(output: Output) -> String {
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{message}");
    assert_eq!(
        (message.matches("error: ").count(), message.matches("help: ").count()),
        (1, 1),
        "{message}"
    );
    message
}

/// Runs a shell command line, which must succeed, and gives what it printed.
pub fn shell(line: &str) -> String {
    succeeded(Command::new("sh").args(["-c", line]).output().unwrap(), line)
}

fn succeeded(output: Output, what: &str) -> String {
    let out = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "`{what}` failed: {out}{errors}");
    out.into_owned()
}

/// Makes tun0, whose incoming packets are what is written to the file.
pub fn tun() -> File {
    let tun = File::options().write(true).open("/dev/net/tun").unwrap();
    // A `struct ifreq`: the name, then the flags.
    let mut request = [0u8; 40];
    request[..4].copy_from_slice(b"tun0");
    request[16..18].copy_from_slice(&((libc::IFF_TUN | libc::IFF_NO_PI) as u16).to_ne_bytes());
    // SAFETY: the request is as long as the kernel expects.
    assert_eq!(unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) }, 0);
    shell("ip link set tun0 up");
    tun
}

/// Everything under the pin directory.
pub fn pins() -> String {
    shell("find /sys/fs/bpf -path '*/limiter/*' | sort")
}

/// The devices, qdiscs and filters of the server.
pub fn network() -> String {
    shell(
        "ip -brief link | cut -d' ' -f1; tc qdisc; tc filter show dev eth0 ingress; tc filter show dev eth0 egress",
    )
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

/// The packets that eth0 has counted for one reason.
pub fn counted(reason: &str) -> u64 {
    json("stats eth0")["reasons"][reason]["packets"].as_u64().unwrap()
}

/// The values of `--mode` that this kernel has. The tests under `with_tcx` show if it lacks one.
pub fn modes() -> Vec<&'static str> {
    let has_tcx = KernelVersion::current().unwrap() >= KernelVersion::new(6, 6, 0);
    ["native", "generic"].into_iter().chain(has_tcx.then_some("tc")).collect()
}
