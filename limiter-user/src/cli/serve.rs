//! `serve`.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};

use anyhow::Result;
use clap::{Args, value_parser};

use super::{signals::until_stopped, text};
use crate::{
    kernel::PinRoot,
    problem::Problem,
    serve::{Monitor, export},
};

const DEFAULT_ADDRESS: &str = "127.0.0.1:9743";

#[derive(Args)]
pub struct Serve {
    /// [default: every interface that limiter is or becomes attached to]
    #[arg(value_name = "IFACE")]
    interfaces: Vec<String>,
    /// Where Prometheus scrapes; a port alone is on loopback
    #[arg(long, value_name = "ADDR", env = "LIMITER_METRICS", value_parser = address, default_value = DEFAULT_ADDRESS)]
    metrics: SocketAddr,
    /// How many of the worst sources to export, up to 1000
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u16).range(..=1000))]
    top: u16,
}

fn address(text: &str) -> Result<SocketAddr, Problem> {
    let on_loopback =
        text.trim_start_matches(':').parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.ok().or_else(|| text.to_socket_addrs().ok()?.next()).ok_or_else(|| {
        Problem::new(
            format!("{text:?} is not a port, or an address with a port"),
            "write one such as 9743, 192.0.2.1:9743 or [::]:9743",
        )
    })
}

impl Serve {
    pub fn run(self, root: &PinRoot) -> Result<()> {
        let listener = TcpListener::bind(self.metrics).map_err(|error| {
            Problem::new(
                format!("cannot listen on {}: {error}", self.metrics),
                "choose another address with --metrics",
            )
        })?;
        let board = Monitor::new(root.clone(), &self.interfaces, self.top.into(), text::to_stderr)
            .start()?;
        text::to_stderr(format_args!(
            "serving metrics at http://{}/metrics",
            listener.local_addr()?
        ));
        until_stopped(export(listener, board))
    }
}
