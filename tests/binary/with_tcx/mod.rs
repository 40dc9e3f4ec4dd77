//! From Linux 6.6 on.

mod neighbours;
mod tc_mode;
