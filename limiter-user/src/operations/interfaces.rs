//! The interfaces that one command acts on.

use anyhow::Result;

use crate::{
    attachment::{Editor, PinRoot},
    kernel::Interface,
};

/// `names` has commas between them. They are taken in the order of their indexes, so that two commands
/// never wait for each other.
pub fn edit(
    root: &PinRoot,
    names: &str,
    open: fn(&PinRoot, &str) -> Result<Editor>,
) -> Result<Vec<Editor>> {
    // A name may have a comma in it.
    if !names.contains(',') || Interface::find(names)?.is_some() {
        return Ok(vec![open(root, names)?]);
    }
    let named = names.split(',').map(|name| Interface::named(name.trim()));
    let mut interfaces = named.collect::<Result<Vec<_>>>()?;
    interfaces.sort_by_key(|interface| interface.index);
    interfaces.dedup_by_key(|interface| interface.index);
    interfaces.iter().map(|interface| open(root, &interface.name)).collect()
}

pub fn names(editors: &[Editor]) -> String {
    let names: Vec<_> =
        editors.iter().map(|editor| editor.attachment.interface.to_string()).collect();
    names.join(", ")
}
