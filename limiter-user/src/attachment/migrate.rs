//! Converts the state that earlier releases have pinned. No other code knows an earlier format.
//!
//! Format 3 has no root program. Its policy's own program is on the link, with the whole manifest
//! under that program's id. Its table has no salt, and its bans have no owners.
//!
//! Format 4 keeps no unbans, and at most one page of bans for a prefix. So it reads as it stands.
//!
//! In a flood, the programs of both keep short debts in a filter of their own, outside the table.

use std::{
    fs, io,
    ops::ControlFlow,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use aya::programs::{
    Xdp,
    links::{FdLink, PinnedLink},
};
use bytemuck::{Pod, Zeroable};
use limiter_common::{
    layout::{
        control::Control,
        slot::{Group, RESERVED_GROUPS},
        word::Word,
    },
    table::Groups,
};

use super::{
    Change, Editor, MAX_SOURCES, PinRoot, Program, Root, TimeSource,
    editor::Operation,
    known::flood_memory_for,
    lifecycle::own_dir,
    pins::{if_present, keep_only, link_pin},
    resize::Transfer,
    saved_parts, tc_setup,
};
use crate::{
    bans::{Ban, BanOwner, Date, Moment, Origin, Source, TrieKey, Uptime},
    kernel::{
        bpf::{
            batch::BatchMap,
            clock,
            logs::pool_dir,
            manifest::{self, Manifest, RootManifest, program_dir},
            mapped::Mapped,
            object::{CONTROL, MANUAL_BANS, TABLE},
        },
        device::{
            Interface, Mode,
            quirks::{self, Resets},
        },
    },
    problem::Problem,
};

/// The format of release 7c2959b.
const WITHOUT_ROOT: u32 = 3;

/// The format of release 1f3b79a.
const WITHOUT_UNBANS: u32 = 4;

const BANS_WITHOUT_OWNERS: &str = "manual-bans";
const FLAT_SHARES: [&str; 3] = ["backlogs", "queued-flows", "shares"];
const SOURCE_FILTER: &str = "source-filter";
const SHORT_STRIKES: &str = "strikes";

/// A confirmation this close to the end of a trial could come too late.
const LAST_CALL: Duration = Duration::from_millis(50);

/// From when an earlier program's filter is told to pause until its debts have run out.
const DRAINING: Duration = Duration::from_millis(30);

/// If the command is killed, that filter resumes after this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// What becomes of a policy that format 3 has on trial. Its deadline cannot be carried over.
#[derive(Clone, Copy, PartialEq)]
pub enum OnTrial {
    Refuse,
    Confirm,
}

/// Brings an interface's pins to the current format, under traffic. Gives its warnings.
pub fn pins(root: &PinRoot, name: &str, on_trial: OnTrial) -> Result<Vec<Problem>> {
    let Some(interface) = Interface::find(name)? else { return Ok(Vec::new()) };
    let Some(dir) = own_dir(root, &interface)? else { return Ok(Vec::new()) };
    let program_id = dir.program_id()?;
    let on_link = program_dir(&dir.path, program_id);
    let RootManifest { format, first_generation } = RootManifest::open(&on_link)?;
    if ![WITHOUT_ROOT, WITHOUT_UNBANS].contains(&format) {
        return Ok(Vec::new());
    }
    let control = Mapped::<Control>::open(&dir.path.join(CONTROL.1))?;
    control[0].has_shared_bans.set((control[0].cluster.synced_at.get() != 0).into());
    // The kernel's bans are the truth, as these formats kept no record of an unsaved unban.
    let stamp = saved_parts::state_dir(&dir.path)?.and_then(|saved| saved.stamp_of_bans().ok());
    control[0].saving.bans_stamp.set(stamp.unwrap_or_default());
    control[0].has_unsaved_bans.set(1);
    control[0].saving.date_of_boot.set(Moment::now().date_of_boot().milliseconds());
    if format == WITHOUT_ROOT {
        return Format3::open(&dir.path, program_id)?.convert(&interface, on_trial, &control[0]);
    }
    RootManifest::pin(&on_link, first_generation)?;
    Ok(Vec::new())
}

/// Replaces a program of format 4. One on trial stays until the trial has ended.
pub fn program(editor: &mut Editor) -> Result<()> {
    let state = &editor.attachment.state;
    let can_swap = state.trial_left().is_none() && !editor.attachment.has_come_undone();
    if state.manifest.shape.is_some() || !can_swap {
        return Ok(());
    }
    drain_filter(state.control());
    let change = with_memory_for(&editor.attachment.interface, editor.same_policy());
    editor.perform(Operation::Change, |editor| editor.swap(change))
}

fn with_memory_for(interface: &Interface, change: Change) -> Change {
    Change { recent_words: Some(flood_memory_for(interface, MAX_SOURCES).recent_words), ..change }
}

fn drain_filter(control: &Control) {
    control.migrating_until.set(clock::now() + LONGEST_PAUSE.as_nanos() as u64);
    std::thread::sleep(DRAINING);
}

/// Removes the pins that only earlier formats used, once they have been converted.
pub fn remove_leftovers(dir: &Path) -> io::Result<()> {
    for pin in
        [BANS_WITHOUT_OWNERS, SHORT_STRIKES, SOURCE_FILTER, TABLE.1].into_iter().chain(FLAT_SHARES)
    {
        if_present(fs::remove_file(dir.join(pin)))?;
    }
    Ok(())
}

struct Format3<'a> {
    dir: &'a Path,
    /// Of the policy in force.
    manifest: Manifest,
    /// The directories of that policy's program, and of the other one in a trial.
    program_dirs: Vec<PathBuf>,
    table_dir: PathBuf,
}

impl<'a> Format3<'a> {
    fn open(dir: &'a Path, program_id: u32) -> Result<Self> {
        let on_link = program_dir(dir, program_id);
        let mut manifest = Manifest::open(&on_link)?;
        let mut program_dirs = vec![on_link.clone()];
        if let Some(trial) = manifest.trial {
            // Here `fallback` is the id of a program.
            let fallback = program_dir(dir, trial.fallback);
            if clock::now() >= trial.ends {
                manifest = Manifest::open(&fallback)?;
            }
            program_dirs.push(fallback);
        }
        let fields: serde_json::Value = manifest::read(&on_link)?;
        let table_dir = match fields["site"]["is_resized"] == true {
            true => dir.join(format!("table-{}", manifest.environment.groups)),
            false => dir.to_owned(),
        };
        Ok(Self { dir, manifest, program_dirs, table_dir })
    }

    /// The one step that counts is putting the root on the link.
    fn convert(
        &self,
        interface: &Interface,
        on_trial: OnTrial,
        control: &Control,
    ) -> Result<Vec<Problem>> {
        if self.manifest.trial.is_some() && on_trial == OnTrial::Refuse {
            bail!(Problem::new(
                format!("an earlier limiter has a policy on trial on {interface}"),
                format!(
                    "keep it with `limiter confirm {interface}`, or wait for the old one to return"
                ),
            ));
        }
        let warnings = Vec::from_iter(reset_by_swap(interface)?);
        drain_filter(control);
        self.load_and_swap(interface)?;
        Ok(warnings)
    }

    fn load_and_swap(&self, interface: &Interface) -> Result<()> {
        self.clear_earlier_attempt()?;
        let bans = self.bans()?;
        let change = with_memory_for(interface, self.manifest.policy.clone().into());
        tc_setup::install(self.dir, interface, change.tc_setup(&self.manifest))?;
        let mut root = Root::load(self.dir, TimeSource::Kernel)?;
        let mut program =
            Program::load(self.dir, root.id, &self.manifest, change, None, TimeSource::Kernel)?;
        // The trie is new, so whatever has been counted is not of it.
        program.state.control().bans.writes_left.set(0);
        let mut store = program.state.bans()?;
        let imposed = store.prepare(bans, Source::Copy, false, Moment::now())?;
        store.commit(&imposed)?;
        clock::sleep_until(self.manifest.registry.settled_at());

        let table = Unsalted(Mapped::open(&self.table_dir.join(TABLE.1))?);
        let transfer = Transfer::begin(table, &program.state);
        let last_call = clock::now() + LAST_CALL.as_nanos() as u64;
        if self.manifest.trial.is_some_and(|trial| trial.ends < last_call) {
            bail!(Problem::new(
                format!("the trial on {interface} has ended, and the old policy has returned"),
                "apply the new policy again",
            ));
        }
        // This has the editor tidy up, as after any change that was cut short.
        let is_trial = self.manifest.trial.is_some();
        let operation = if is_trial { Operation::Confirm } else { Operation::Change };
        program.state.control().unfinished.set(operation as u64);
        program.take_over_with(&mut root, |root| put_on_link(root.xdp_mut()?, self.dir))?;
        transfer.finish(&program.state);
        program.warm_up();
        // The old program imposed bans to the last, and marked none in the filter. If this fails,
        // the filter is out of use until the next change.
        if store.mark_automatic(Uptime::now()).is_err() {
            program.state.control().bans.writes_left.set(0);
        }
        Ok(())
    }

    /// A conversion that was killed may have left a table or a trie half filled.
    fn clear_earlier_attempt(&self) -> io::Result<()> {
        let mut needed = self.program_dirs.clone();
        needed.extend([self.table_dir.clone(), pool_dir(self.dir, self.manifest.logs)]);
        keep_only(self.dir, &needed)?;
        if_present(fs::remove_file(self.dir.join(MANUAL_BANS.1))).map(drop)
    }

    fn bans(&self) -> Result<Vec<Ban>> {
        let pin = self.dir.join(BANS_WITHOUT_OWNERS);
        let Some(trie) = BatchMap::<TrieKey, BanWithoutOwner>::open(&pin)? else {
            return Ok(Vec::new());
        };
        let now = clock::now();
        let mut bans = Vec::new();
        trie.walk(|key, stored| {
            if let Some(prefix) = key.prefix().filter(|_| stored.until > now) {
                let ban =
                    Ban::new(prefix, BanOwner::Anonymous, Date::UNKNOWN, Uptime(stored.until));
                let origin =
                    if stored.is_from_cluster == 0 { Origin::Local } else { Origin::Cluster };
                bans.push(Ban { origin, ..ban });
            }
            ControlFlow::Continue(())
        })?;
        Ok(bans)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct BanWithoutOwner {
    until: u64,
    bits: u32,
    is_from_cluster: u32,
}

struct Unsalted(Mapped<Group>);

impl Groups for Unsalted {
    type Word = Word;

    fn group(&self, index: u32) -> Option<&Group> {
        self.0.get(index as usize)
    }

    fn shared_groups(&self) -> u32 {
        self.0.len() as u32 - RESERVED_GROUPS
    }

    fn is_salted(&self) -> bool {
        false
    }
}

/// Every packet sees either the old program or this one.
fn put_on_link(root: &mut Xdp, dir: &Path) -> Result<()> {
    let link = FdLink::from(PinnedLink::from_pin(link_pin(dir))?);
    let id = root.attach_to_link(link.try_into()?)?;
    // The pin keeps the link alive.
    root.take_link(id)?;
    Ok(())
}

fn reset_by_swap(interface: &Interface) -> Result<Option<Problem>> {
    if interface.xdp.is_none_or(|(_, mode)| mode != Mode::Native) {
        return Ok(None);
    }
    Ok(quirks::resetting_driver(interface, Resets::AtEveryProgram)?.map(|driver| {
        Problem::new(
            format!("{driver} has taken {interface} down briefly, to replace an earlier release"),
            "wait for it to return; later changes reset nothing",
        )
    }))
}
