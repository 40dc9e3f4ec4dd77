//! What the data path has counted under one rule.

use limiter_common::layout::{counters::Reason, sharing::FloodCounts, word::Word};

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

    pub fn is_mostly_of_known(&self) -> bool {
        self.known_refused > self.refusals() / 2
    }
}
