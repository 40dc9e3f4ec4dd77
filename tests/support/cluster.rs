//! Real nodes around a real Redis: a namespace, a limiter and a `serve` for each.

use std::{path::Path, process::Command};

use crate::{
    daemon::{Daemon, wait_for},
    server::{Server, binary, command_of, limiter, shell},
};

pub const PASSWORD: &str = "correct-horse";

pub struct Redis {
    pub daemon: Daemon,
    pub socket: String,
}

impl Redis {
    /// Listens on a Unix socket in `directory`, which every namespace can reach.
    pub fn start(directory: &Path, options: &str) -> Self {
        let socket = directory.join("redis.sock").display().to_string();
        let mut redis = Command::new("redis-server");
        redis.current_dir(directory).args(["--port", "0", "--bind", "127.0.0.1", "--save", ""]);
        redis
            .args(["--unixsocket", &socket, "--requirepass", PASSWORD])
            .args(options.split_whitespace());
        let daemon = Daemon::start(&mut redis);
        daemon.wait_for("eady to accept connections");
        Self { daemon, socket }
    }

    pub fn url(&self) -> String {
        format!("unix://{}?pass={PASSWORD}", self.socket)
    }

    pub fn run(&self, line: &str) -> String {
        shell(&format!("REDISCLI_AUTH={PASSWORD} redis-cli -s {} {line}", self.socket))
    }
}

pub struct Node {
    pub serve: Option<Daemon>,
    pub server: Server,
}

/// Nodes that are attached with `flags` and have all met.
pub fn nodes<const N: usize>(flags: &str, url: &str) -> [Node; N] {
    // Each `Server` mounts over the last one's bpffs, so all are made before any is attached.
    let mut nodes = [(); N].map(|()| Node { serve: None, server: Server::start() });
    for node in &mut nodes {
        node.limiter(&format!("attach eth0 {flags}"));
        node.join(url);
    }
    nodes.iter().for_each(|node| node.wait_for_peers(N - 1));
    nodes
}

impl Node {
    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.server.namespace.run(|| Ok(work())).unwrap()
    }

    pub fn limiter(&self, arguments: &str) -> String {
        self.within(|| limiter(arguments))
    }

    pub fn join(&mut self, url: &str) {
        self.join_with(&binary(), url);
    }

    pub fn join_with(&mut self, binary: &Path, url: &str) {
        self.serve = Some(self.within(|| {
            shell("ip link set lo up");
            let mut serve = command_of(binary, "serve eth0 --cluster test --metrics 9743");
            Daemon::start(serve.env("LIMITER_REDIS", url))
        }));
    }

    pub fn serve(&self) -> &Daemon {
        self.serve.as_ref().unwrap()
    }

    pub fn wait_for_peers(&self, peers: usize) {
        wait_for(&format!(r#""in_sync":true,"peers":{peers},"#), || {
            self.limiter("status eth0 --json")
        });
    }
}
