//! `reload`.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;

use super::{attach, interfaces::Interfaces, text};
use crate::{
    attachment::{Attachment, Editor, PinRoot},
    lists::MAX_ENTRIES,
    lockout,
    policy::{CustomerChanges, List, Policy, Prefix},
};

#[derive(Args)]
pub struct Reload {
    #[command(flatten)]
    interfaces: Interfaces,
    /// Take a list even if it has shrunk or emptied, or cuts off the default gateway or an SSH client
    #[arg(long)]
    force: bool,
}

impl Reload {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let editors = self.interfaces.edit(root, Editor::open)?;
        let each = editors.iter().map(|editor| self.reloaded(&editor.attachment));
        let policies = each.collect::<Result<Vec<_>>>()?;
        let (mut lines, mut stale) = (Vec::new(), Vec::new());
        for (mut editor, policy) in editors.into_iter().zip(policies) {
            let earlier = editor.attachment.state.policy().clone();
            let pairs = || earlier.lists().zip(policy.lists());
            lines.push(match pairs().count() {
                0 => format!("The policy of {} names no list.", editor.attachment.interface),
                _ => format!("Reloaded the lists of {}:", editor.attachment.interface),
            });
            lines.extend(pairs().map(|(was, now)| format!("  {}", outcome(was, now))));
            lines.extend(pairs().filter_map(outcome_for_nodes));
            policy.lists().flat_map(|list| &list.warnings).for_each(text::warn);
            if !pairs().all(is_same) {
                attach::apply(&mut editor, policy.into())?;
            }
            editor.take_warnings().iter().for_each(text::warn);
            stale.extend(editor.attachment.stale_lists());
            // A list that was left out is not in the policy, so only `apply` can bring it back.
            let is_whole = editor.attachment.state.provenance().is_whole();
            stale.extend(editor.attachment.stand_in().filter(|_| !is_whole));
        }
        text::report(|| Ok(writeln!(out, "{}", lines.join("\n"))?))?;
        let Some(last) = stale.pop() else { return Ok(()) };
        stale.iter().for_each(text::warn);
        bail!(last)
    }

    fn reloaded(&self, attachment: &Attachment) -> Result<Policy> {
        attachment.refuse_during_trial()?;
        let earlier = attachment.state.policy();
        let mut policy = earlier.clone();
        // A list that has not been read yet may have to keep the room that it has.
        let mut room =
            MAX_ENTRIES.saturating_sub(earlier.lists().map(|its| its.entries().len()).sum());
        for (.., list) in policy.lists_mut() {
            room += list.entries().len();
            if let Err(problem) = list.read(&mut room, self.force || list.is_empty()) {
                room -= list.entries().len();
                list.mark_stale(problem);
            }
        }
        if self.force {
            return Ok(policy);
        }
        policy.hold_back_shrunk_lists(|list| earlier.list_like(list).cloned());
        lockout::with_safe_lists(earlier, policy, &lockout::held_back_bans(&attachment.state)?)
    }
}

fn is_same((was, now): (&List, &List)) -> bool {
    (was.entries(), &was.rows, &was.network, &was.stale)
        == (now.entries(), &now.rows, &now.network, &now.stale)
}

fn outcome_for_customers(was: &List, now: &List) -> String {
    let CustomerChanges { added, changed, removed } =
        CustomerChanges::between(Some(was), Some(now));
    let change = summary(now, [added, changed, removed]);
    format!(
        "{now}: {change}; {} in force",
        text::count_of(now.customers().count() as u64, "customer")
    )
}

fn outcome_for_nodes((was, now): (&List, &List)) -> Option<String> {
    let path = now.network_path.as_ref()?.to_string_lossy().escape_debug().to_string();
    let change = summary(now, now.network.changes_from(&was.network).map(|(_, names)| names));
    Some(format!(
        "  {path}: {change}; {} in force",
        text::count_of(now.network.nodes.len() as u64, "node")
    ))
}

/// Of the names that were added, changed and removed.
fn summary(list: &List, names: [Vec<&str>; 3]) -> String {
    match names.map(|names| text::count(names.len() as u64)) {
        _ if list.stale.is_some() => "kept as it was".into(),
        counts if counts == ["0"; 3] => "unchanged".into(),
        [added, changed, removed] => format!("{added} added, {changed} changed, {removed} removed"),
    }
}

fn outcome(was: &List, now: &List) -> String {
    if now.rows.is_some() {
        return outcome_for_customers(was, now);
    }
    let sorted = |list: &List| {
        let mut prefixes: Vec<_> = list.prefixes().collect();
        prefixes.sort_unstable();
        prefixes.dedup();
        prefixes
    };
    let lacking = |held: &[Prefix], wanted: &[Prefix]| {
        wanted.iter().filter(|prefix| held.binary_search(prefix).is_err()).count() as u64
    };
    let (old, new) = (sorted(was), sorted(now));
    let change = match (lacking(&old, &new), lacking(&new, &old)) {
        _ if now.stale.is_some() => "kept as it was".into(),
        (0, 0) => "unchanged".into(),
        (added, gone) => format!("{} added, {} removed", text::count(added), text::count(gone)),
    };
    format!("{}: {change}; {} in force", now.in_words(), text::count(now.entries().len() as u64))
}
