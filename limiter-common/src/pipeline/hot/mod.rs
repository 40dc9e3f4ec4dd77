//! A quicker route to the same verdict, for what most traffic is made of.
//!
//! It takes a whole IP datagram with no options, behind at most one VLAN tag, under a few token
//! buckets that drop. It gives up on anything else before it has charged or counted the packet,
//! which then takes the [general route](super::general).
//!
//! Its halves are two programs, so that each has a stack to itself and the first stays short.
//!
//! The first passes a packet under up to three buckets that are in their home slots. The second has
//! lists, bans, new sources, refusals and fair sharing.
//!
//! The first does not ask the kernel for the length of a frame whose first buffer holds an ordinary
//! packet, until a driver is seen to split one.

mod calm;
pub mod first_half;
mod police;
mod prefetch;
pub mod second_half;
