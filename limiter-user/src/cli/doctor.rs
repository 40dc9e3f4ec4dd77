//! `doctor`.

use std::io::{self, Write};

use anyhow::{Result, bail};
use clap::Args;

use crate::{
    attachment::{Finding, PinRoot, Severity, examine_host, examine_interface},
    kernel::Interface,
    problem::Problem,
};

#[derive(Args)]
pub struct Doctor {
    /// [default: every interface but loopback]
    #[arg(value_name = "IFACE")]
    interface: Option<String>,
}

impl Doctor {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let interfaces = match &self.interface {
            Some(name) => vec![Interface::named(name)?],
            None => Interface::all()?.into_iter().filter(|each| !each.is_loopback()).collect(),
        };
        let mut is_blocked = print(out, "This host", &examine_host(root))?;
        for interface in &interfaces {
            writeln!(out)?;
            // An interface that nobody asked about may never be meant for limiter.
            is_blocked |= print(out, &interface.to_string(), &examine_interface(root, interface))?
                && self.interface.is_some();
        }
        if is_blocked {
            bail!(Problem::new("limiter cannot run here yet", "fix each problem above"));
        }
        Ok(())
    }
}

/// Gives whether any of the findings is a problem.
fn print(out: &mut dyn Write, heading: &str, findings: &[Finding]) -> io::Result<bool> {
    writeln!(out, "{heading}")?;
    for Finding { subject, severity, fact, advice } in findings {
        let mark = match severity {
            Severity::Fine => "ok",
            Severity::Hinders => "warning",
            Severity::Blocks => "PROBLEM",
        };
        writeln!(out, "  {mark:<9}{subject:<12}{fact}")?;
        if let Some((prevents, fix)) = advice {
            writeln!(out, "{0:11}prevents    {prevents}\n{0:11}fix         {fix}", "")?;
        }
    }
    Ok(findings.iter().any(|finding| finding.severity == Severity::Blocks))
}
