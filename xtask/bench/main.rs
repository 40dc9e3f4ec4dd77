//! Measures the shipped program beside other limiters. docs/performance.md gives the method.

mod bans;
mod chart;
mod cluster;
mod commands;
mod connections;
mod cost;
mod customers;
mod exactness;
mod floods;
mod modes;
mod netfilter;
mod policy;
mod previous;
mod programs;
mod rig;
mod shaping;
mod subject;
mod unbanned;
mod veth;
mod worst;

use clap::{Parser, ValueEnum};
use comfy_table::{CellAlignment, Table, presets::ASCII_MARKDOWN};
use procfs::{CpuInfo, Current};

/// How many sources are sending, in each column.
const SENDING: [u32; 5] = [1, 1000, 100_000, 1_000_000, 16_000_000];

const HEADINGS: [&str; 5] = ["1", "1,000", "100,000", "1 million", "16 million"];

type Columns = [f64; SENDING.len()];

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Inside the kernel, beside the textbook design
    Cost,
    /// The same with IPv6, a VLAN tag, a mix of sources, and two CPUs
    Traffic,
    /// Inside the kernel, beside the release that users run
    Previous,
    /// Inside the kernel, for sources that are not among the banned
    Unbanned,
    /// Over veth, beside nftables and hashlimit
    Netfilter,
    /// Over veth, in tc mode beside native XDP
    Modes,
    /// Sixteen rules and a long deny list, beside the same in nftables
    Policy,
    /// What each limiter lets through
    Exactness,
    /// What a cluster costs
    Cluster,
    /// The dearest single packet
    Worst,
    /// Who is served during a flood, beside an nftables limit
    Floods,
    /// The same with nsd and dnsperf, and with nginx and curl
    Programs,
    /// Commands with many bans, beside `nft -f`
    Bans,
    /// The commands that change a policy
    Commands,
    /// 100,000 customers, beside one plain limit
    Customers,
    /// What tracking connections costs, on the way out and on the way in
    Connections,
    /// What a delayed packet costs, by the depth of its tree
    Shaping,
}

#[derive(Parser)]
struct Options {
    /// [default: all]
    parts: Vec<Part>,
    /// Draw the netfilter part in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<std::path::PathBuf>,
}

fn main() {
    let Options { parts, chart } = Options::parse();
    limiter_tests::pin_to_cpu(0);
    for part in if parts.is_empty() { Part::value_variants() } else { &parts } {
        match part {
            Part::Cost => cost::run(),
            Part::Previous => previous::run(),
            Part::Unbanned => unbanned::run(),
            Part::Modes => modes::run(),
            Part::Policy => policy::run(),
            Part::Netfilter => netfilter::run(chart.as_deref()),
            Part::Traffic => cost::run_other_traffic(),
            Part::Exactness => exactness::run(),
            Part::Cluster => cluster::run(),
            Part::Worst => worst::run(),
            Part::Floods => floods::run(),
            Part::Programs => programs::run(),
            Part::Customers => customers::run(),
            Part::Commands => commands::run(),
            Part::Connections => connections::run(),
            Part::Shaping => shaping::run(),
            Part::Bans => bans::run(),
        }
    }
}

/// A test server moves its thread into namespaces, so each needs a thread of its own.
fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Turns one result for each subject in each column into one row for each subject.
fn rows<const N: usize>(measure: impl FnMut(u32) -> [f64; N]) -> [Columns; N] {
    let columns = SENDING.map(measure);
    std::array::from_fn(|subject| columns.map(|column| column[subject]))
}

fn ratio(theirs: Columns, ours: Columns) -> Columns {
    std::array::from_fn(|column| theirs[column] / ours[column])
}

/// Each row is a name, its figures, and the decimals to show.
fn print_table(title: &str, rows: &[(&str, Columns, usize)]) {
    let cells = rows.iter().map(|(name, figures, decimals)| {
        [name.to_string()]
            .into_iter()
            .chain(figures.map(|figure| format!("{figure:.decimals$}")))
            .collect()
    });
    print_cells(title, &[&["Sources sending"], &HEADINGS[..]].concat(), cells);
}

fn print_cells(title: &str, heading: &[&str], rows: impl Iterator<Item = Vec<String>>) {
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header(heading).add_rows(rows);
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    println!("\n{title}\n{}\n\n{table}", machine());
}

/// Ratios differ so much between processors that no table should travel without this.
fn machine() -> String {
    let cpus = CpuInfo::current().unwrap();
    let kernel = rustix::system::uname();
    let field = |name| cpus.get_field(0, name).unwrap_or("unknown");
    let name = field("model name");
    let family = field("cpu family");
    let model = field("model");
    format!("{name} (family {family}, model {model}), Linux {}", kernel.release().to_string_lossy())
}
