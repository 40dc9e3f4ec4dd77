//! Programs that run beside a test, and end with it.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::{Child, Command},
    time::{Duration, Instant},
};

use tempfile::NamedTempFile;

pub struct Daemon {
    pub child: Child,
    log: NamedTempFile,
}

impl Daemon {
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        Self { child: command.stdout(output()).stderr(output()).spawn().unwrap(), log }
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        wait_for(text, || self.log())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What `look` gives, once that holds `text`.
#[track_caller]
pub fn wait_for(text: &str, mut look: impl FnMut() -> String) -> String {
    let started = Instant::now();
    loop {
        let seen = look();
        if seen.contains(text) {
            return seen;
        }
        assert!(started.elapsed() < Duration::from_secs(30), "no {text:?} in:\n{seen}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The body of the answer from a port on loopback, or else the error.
pub fn http(port: u16, request: &str) -> String {
    let mut answer = String::new();
    let exchange = TcpStream::connect(("127.0.0.1", port)).and_then(|mut stream| {
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        stream.write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes())?;
        stream.read_to_string(&mut answer)
    });
    exchange.map_or_else(
        |error| error.to_string(),
        |_| answer.split_once("\r\n\r\n").unwrap_or_default().1.into(),
    )
}
