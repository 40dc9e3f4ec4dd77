//! What the data path has counted and sampled under one rule, and who that points to.

use limiter_common::{
    layout::{
        counters::Reason,
        sharing::{FloodCounts, FloodSample, SAMPLES},
        word::Word,
    },
    sharing::recent::BUSY,
};

use super::{Senders, marks::LEAST_SAMPLES};
use crate::{counters::Traffic, plan::View, policy::Per};

#[derive(Clone, Copy, Default)]
pub struct Evidence {
    subnet: Traffic,
    destination: Traffic,
    total: Traffic,
    dry_run: Traffic,
    pub delayed: Traffic,
    known_passed: u64,
    known_refused: u64,
    /// Without those that the drop cache refused.
    others_refused: u64,
}

impl Evidence {
    pub fn read(view: View, row: u8) -> Self {
        let row = usize::from(row);
        let tally = |reason: Reason| {
            view.cpus.iter().map(|cpu| Traffic::from(&cpu.tallies[row][reason as usize])).sum()
        };
        let logged = |count: fn(&FloodCounts) -> &Word| {
            let logs = view.sharing.iter().flat_map(|sharing| sharing.logs);
            logs.map(|log| count(&log.rules[row]).get()).sum()
        };
        Self {
            subnet: tally(Reason::SubnetLimit),
            destination: tally(Reason::DestinationLimit),
            total: tally(Reason::TotalLimit),
            delayed: tally(Reason::Delayed),
            dry_run: tally(Reason::DryRun),
            known_passed: logged(|counts| &counts.known_passed),
            known_refused: logged(|counts| &counts.known_refused),
            others_refused: logged(|counts| &counts.others_refused),
        }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            subnet: self.subnet.since(earlier.subnet),
            destination: self.destination.since(earlier.destination),
            total: self.total.since(earlier.total),
            delayed: self.delayed.since(earlier.delayed),
            dry_run: self.dry_run.since(earlier.dry_run),
            known_passed: self.known_passed.saturating_sub(earlier.known_passed),
            known_refused: self.known_refused.saturating_sub(earlier.known_refused),
            others_refused: self.others_refused.saturating_sub(earlier.others_refused),
        }
    }

    pub fn refused_by(&self, per: Per) -> Traffic {
        match per {
            Per::All => self.total,
            Per::Destination => self.destination,
            _ => self.subnet,
        }
    }

    /// A dry run counts every drop under one reason. So this takes the packets from the log, which
    /// misses some of the busiest sources', and gives them the mean size.
    pub fn refused_in_dry_run(&self) -> Traffic {
        let packets = self.known_refused + self.others_refused;
        let size = self.dry_run.bytes.checked_div(self.dry_run.packets).unwrap_or(0);
        Traffic { packets, bytes: packets * size }
    }

    /// The packets that any shared limit refused, or would have.
    pub fn refusals(&self) -> u64 {
        Per::SHARED
            .map(|per| self.refused_by(per).packets)
            .iter()
            .sum::<u64>()
            .max(self.known_refused + self.others_refused)
    }

    pub fn known_passing(&self) -> Option<f64> {
        let sent = self.known_passed + self.known_refused;
        (sent > 0).then(|| self.known_passed as f64 / sent as f64)
    }

    pub fn senders(&self, samples: &[FloodSample]) -> Senders {
        let half = self.refusals() / 2;
        let cached = self.refusals() - self.known_refused - self.others_refused;
        // The drop cache refuses only busy sources, so their samples stand for its refusals too.
        let are_most = |is_counted: fn(&&FloodSample) -> bool| {
            let part_of = |refusals: u64, least_class: u32| {
                let among = samples.iter().filter(|its| u32::from(its.class) >= least_class);
                let counted = among.clone().filter(is_counted).count() as u64;
                (refusals * counted).checked_div(among.count() as u64).unwrap_or(0)
            };
            part_of(self.others_refused, 0) + part_of(cached, BUSY) > half
        };
        if self.known_refused > half {
            Senders::Known
        } else if samples.len() < LEAST_SAMPLES {
            Senders::Unclear
        } else if are_most(|sample| sample.is_impostor != 0) {
            Senders::Impostors
        } else if are_most(|sample| sample.class == 0) {
            Senders::Forged
        } else {
            Senders::Repeating
        }
    }
}

/// One may be torn, as its CPU never waits for a reader. The others outvote it.
pub fn samples(view: View, row: u8, since: u64) -> Vec<FloodSample> {
    let logs = view.sharing.iter().flat_map(|sharing| sharing.logs);
    logs.flat_map(|log| &log.samples[..SAMPLES.min(log.written.get() as usize)])
        .map(|words| bytemuck::cast::<_, FloodSample>(words.each_ref().map(|word| word.get())))
        .filter(|sample| sample.row == row && sample.time >= since)
        .collect()
}
