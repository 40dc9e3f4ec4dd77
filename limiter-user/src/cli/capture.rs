//! `capture`.

use std::{
    fs::OpenOptions,
    io::{self, BufWriter, IsTerminal, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    time::{Duration, Instant, UNIX_EPOCH},
};

use anyhow::{Result, bail};
use clap::{Args, value_parser};
use limiter_common::layout::samples::SNAP_LENGTH;
use pcap_file::{
    DataLink,
    pcap::{PcapHeader, PcapPacket, PcapWriter},
};

use super::{signals::until_stopped, text};
use crate::{
    attachment::{Attachment, PinRoot, Samples, Wanted},
    policy::{Period, Prefix},
    problem::Problem,
};

/// At the highest rate, the frames of one round fill a third of the ring.
const ROUNDS_PER_SECOND: u32 = 50;
const HIGHEST_RATE: u64 = 10_000;

#[derive(Args)]
pub struct Capture {
    #[arg(value_name = "IFACE")]
    interface: String,
    /// The pcap file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    write: PathBuf,
    /// Stop after this many packets
    #[arg(short, long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u64).range(1..))]
    count: u64,
    /// Stop after this long
    #[arg(long = "for", value_name = "TIME")]
    duration: Option<Period>,
    /// Keep at most this many packets a second
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u64).range(1..=HIGHEST_RATE))]
    per_second: u64,
    /// Keep only packets from this address or prefix
    #[arg(long, value_name = "CIDR")]
    source: Option<Prefix>,
    /// Keep only packets that this rule matches
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// Sample the packets that pass, in place of those that are dropped
    #[arg(long)]
    passed: bool,
}

impl Capture {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let is_piped = self.write.as_os_str() == "-";
        if is_piped && io::stdout().is_terminal() {
            let remedy = "name a file, or pipe it: limiter capture IFACE -w - | tcpdump -nr -";
            bail!(Problem::new("a capture would garble the terminal", remedy).usage());
        }
        let attachment = Attachment::open(root, &self.interface)?;
        let interface = attachment.interface.clone();
        let wanted = Wanted { passed: self.passed, source: self.source, rule: self.rule.clone() };
        let mut samples = Samples::open(attachment, &wanted)?;
        let output: Box<dyn Write> =
            if is_piped { Box::new(out) } else { Box::new(self.create()?) };
        let header = PcapHeader {
            datalink: if interface.has_ethernet()? { DataLink::ETHERNET } else { DataLink::RAW },
            snaplen: SNAP_LENGTH as u32,
            ..PcapHeader::default()
        };
        let mut writer = PcapWriter::with_header(BufWriter::new(output), header)?;
        text::to_stderr(format_args!(
            "Capturing up to {} {} packets on {interface}. Ctrl-C stops.",
            text::count(self.count),
            if self.passed { "passed" } else { "dropped" },
        ));
        let mut written = 0;
        until_stopped(self.copy(&mut samples, &mut writer, &mut written))?;
        text::to_stderr(format_args!("Captured {}.", text::count_of(written, "packet")));
        Ok(())
    }

    /// Only its owner may read it, as it holds other people's traffic.
    fn create(&self) -> Result<impl Write + 'static, Problem> {
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true).mode(0o600).open(&self.write).map_err(
            |error| {
                Problem::new(
                    format!("cannot write {:?}: {error}", self.write),
                    "choose another place for -w",
                )
            },
        )
    }

    async fn copy(
        &self,
        samples: &mut Samples,
        writer: &mut PcapWriter<impl Write>,
        written: &mut u64,
    ) -> Result<()> {
        let started = Instant::now();
        let round = Duration::from_secs(1) / ROUNDS_PER_SECOND;
        let due_by = |rounds: u64| (rounds * self.per_second).div_ceil(ROUNDS_PER_SECOND.into());
        for rounds in 0.. {
            writer.flush()?;
            if *written == self.count
                || self.duration.is_some_and(|time| started.elapsed() >= time.0)
            {
                break;
            }
            if samples.is_detached() {
                text::warn("limiter was detached, which ends the capture");
                break;
            }
            let allowance = (due_by(rounds + 1) - due_by(rounds)).min(self.count - *written);
            samples.allow(allowance);
            tokio::time::sleep(round).await;
            for frame in samples.take().into_iter().take(allowance as usize) {
                let time = frame.time.duration_since(UNIX_EPOCH)?;
                writer.write_packet(&PcapPacket::new(time, frame.length, &frame.bytes)?)?;
                *written += 1;
            }
        }
        Ok(())
    }
}
