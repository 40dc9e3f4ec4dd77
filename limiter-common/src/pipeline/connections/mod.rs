//! Records connections on the way out, and recognises their packets on the way in.

pub(super) mod identify;
pub(super) mod recognise;
pub(super) mod track;
