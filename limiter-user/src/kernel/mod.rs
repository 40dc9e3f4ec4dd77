//! BPF objects and network devices. Neither of the two knows of the other.

pub(crate) mod bpf;
pub(crate) mod device;

pub use bpf::clock::{date, now};
pub(crate) use device::netlink;
pub use device::{Interface, Mode};
