//! `serve`.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs},
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::Result;
use clap::{Args, builder::BoolishValueParser, value_parser};

use super::{
    flood,
    signals::{exit_if_any_thread_panics, until_stopped},
    text,
};
use crate::{
    attachment::{PinRoot, require_loading},
    cluster::{BanSync, ClusterName, Member, Server},
    lists::read_text,
    problem::Problem,
    serve::{Monitor, export},
};

const DEFAULT_PORT: u16 = 9743;

#[derive(Args)]
pub struct Serve {
    /// [default: every interface that limiter is or becomes attached to, or has an enabled unit for]
    #[arg(value_name = "IFACE", env = "LIMITER_INTERFACES", value_delimiter = ',')]
    interfaces: Vec<String>,
    /// Where Prometheus scrapes; a port alone is on loopback [default: 9743, or none in a cluster]
    #[arg(long, value_name = "ADDR", env = "LIMITER_METRICS", value_parser = address)]
    metrics: Option<SocketAddr>,
    /// How many of the worst sources to export, up to 1000
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u16).range(..=1000))]
    top: u16,
    /// Also export each customer's usage, in eight series for each
    #[arg(long, env = "LIMITER_CUSTOMERS", value_parser = BoolishValueParser::new())]
    customers: bool,
    /// Share limits and bans with the other nodes of this name
    #[arg(long, value_name = "NAME", env = "LIMITER_CLUSTER", requires_all = ["server", "interfaces"])]
    cluster: Option<ClusterName>,
    /// The Redis that they meet in: redis://, rediss:// or unix://
    #[arg(
        long,
        value_name = "URL",
        env = "LIMITER_REDIS",
        hide_env_values = true,
        group = "server",
        requires = "cluster"
    )]
    redis: Option<String>,
    /// A file that holds that URL, which keeps its password out of `ps`
    #[arg(
        long,
        value_name = "FILE",
        env = "LIMITER_REDIS_FILE",
        group = "server",
        requires = "cluster"
    )]
    redis_file: Option<PathBuf>,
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
        exit_if_any_thread_panics();
        let members = self.members(root)?;
        let address =
            self.metrics.or(members.is_empty().then(|| (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()));
        let listener = address.map(listen).transpose()?;
        let board = Monitor::new(
            root.clone(),
            &self.interfaces,
            self.top.into(),
            text::to_stderr,
            flood::sentence,
        )
        .start()?;
        if let Some(listener) = &listener {
            text::to_stderr(format_args!(
                "serving metrics at http://{}/metrics",
                listener.local_addr()?
            ));
        }
        let is_stopping = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for (member, bans) in members {
                // Any change to bans can be cut short, so nothing waits for this one.
                std::thread::spawn(|| bans.run());
                scope.spawn(|| member.run(&is_stopping));
            }
            let result = until_stopped(async {
                match listener {
                    Some(listener) => export(listener, board, self.customers).await,
                    None => std::future::pending().await,
                }
            });
            is_stopping.store(true, Relaxed);
            result
        })
    }

    fn members(&self, root: &PinRoot) -> Result<Vec<(Member, BanSync)>> {
        let Some(cluster) = &self.cluster else { return Ok(Vec::new()) };
        let url = self.redis_file.as_deref().map(read_text).transpose()?.or(self.redis.clone());
        let server: Server = url.unwrap_or_default().trim().parse()?;
        // Taking a ban from another node may first have to replace an earlier release's programs.
        require_loading()?;
        let member = |name: &String| {
            Member::new(root.clone(), name.clone(), &server, cluster, text::to_stderr)
        };
        self.interfaces.iter().map(member).collect()
    }
}

fn listen(address: SocketAddr) -> Result<TcpListener, Problem> {
    TcpListener::bind(address).map_err(|error| {
        Problem::new(
            format!("cannot listen on {address}: {error}"),
            "choose another address with --metrics",
        )
    })
}
