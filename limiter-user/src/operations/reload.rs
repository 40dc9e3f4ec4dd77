//! Reads the lists of the policy in force again.

use anyhow::Result;

use super::{change::put_in_force, interfaces};
use crate::{
    attachment::{Attachment, Editor, PinRoot},
    lists::MAX_ENTRIES,
    lockout,
    policy::{List, Policy},
    problem::Problem,
};

/// What became of one interface.
pub struct Reloaded {
    pub interface: String,
    /// Each list as it was, and as it is.
    pub lists: Vec<(List, List)>,
    pub warnings: Vec<Problem>,
    /// The lists that could not be used.
    pub failures: Vec<Problem>,
}

pub fn reload(root: &PinRoot, names: &str, is_forced: bool) -> Result<Vec<Reloaded>> {
    let editors = interfaces::edit(root, names, Editor::open)?;
    let each = editors.iter().map(|editor| with_fresh_lists(&editor.attachment, is_forced));
    let policies = each.collect::<Result<Vec<_>>>()?;
    editors.into_iter().zip(policies).map(|(editor, policy)| switch(editor, policy)).collect()
}

fn with_fresh_lists(attachment: &Attachment, is_forced: bool) -> Result<Policy> {
    attachment.refuse_during_trial()?;
    let earlier = attachment.state.policy();
    let mut policy = earlier.clone();
    // A list that has not been read yet may have to keep the room that it has.
    let mut room =
        MAX_ENTRIES.saturating_sub(earlier.lists().map(|list| list.entries().len()).sum());
    for (.., list) in policy.lists_mut() {
        room += list.entries().len();
        if let Err(problem) = list.read(&mut room, is_forced || list.is_empty()) {
            room -= list.entries().len();
            list.mark_stale(problem);
        }
    }
    if is_forced {
        return Ok(policy);
    }
    policy.hold_back_shrunk_lists(|list| earlier.list_like(list).cloned());
    lockout::with_safe_lists(earlier, policy, &lockout::held_back_bans(&attachment.state)?)
}

fn switch(mut editor: Editor, policy: Policy) -> Result<Reloaded> {
    let earlier = editor.attachment.state.policy().lists().cloned();
    let lists: Vec<_> = earlier.zip(policy.lists().cloned()).collect();
    let mut warnings: Vec<_> = policy.lists().flat_map(|list| list.warnings.clone()).collect();
    let attachment = if lists.iter().all(is_same) {
        warnings.extend(editor.take_warnings());
        editor.finish()
    } else {
        let changed = put_in_force(editor, policy.into())?;
        warnings.extend(changed.warnings);
        changed.attachment
    };
    let mut failures = attachment.stale_lists();
    // A list that was left out is not in the policy, so only `apply` can bring it back.
    failures.extend(attachment.stand_in().filter(|_| !attachment.state.provenance().is_whole()));
    Ok(Reloaded { interface: attachment.interface.to_string(), lists, warnings, failures })
}

fn is_same((was, now): &(List, List)) -> bool {
    (was.entries(), &was.rows, &was.network, &was.stale)
        == (now.entries(), &now.rows, &now.network, &now.stale)
}
