//! Looks sockets up in the network namespace of the interface that a packet came in on.

use core::ffi::c_void;

use crate::{
    layout::key::Address,
    opaque::opaque,
    parse::connection::{Ends, SocketState},
};
use aya_ebpf::{
    bindings::{BPF_F_CURRENT_NETNS, bpf_sock, bpf_sock_tuple},
    helpers::generated::{bpf_sk_lookup_udp, bpf_sk_release, bpf_skc_lookup_tcp},
};

type Lookup = unsafe fn(*mut c_void, *mut bpf_sock_tuple, u32, u64, u64) -> *mut bpf_sock;

/// Unlike `bpf_sk_lookup_tcp`, this helper also finds a connection in TIME-WAIT.
///
/// # Safety
/// The context is the one that the kernel gave this run of the program.
#[inline(always)]
pub unsafe fn tcp(context: *mut c_void, ends: Ends) -> SocketState {
    // SAFETY: the caller vouches for the context.
    unsafe { state(context, bpf_skc_lookup_tcp, ends) }
}

/// # Safety
/// As for [`tcp`].
#[inline(always)]
pub unsafe fn udp(context: *mut c_void, ends: Ends) -> SocketState {
    // SAFETY: the caller vouches for the context.
    unsafe { state(context, bpf_sk_lookup_udp, ends) }
}

#[inline(always)]
unsafe fn state(context: *mut c_void, lookup: Lookup, ends: Ends) -> SocketState {
    let ([a, b, c, d], [e, f, g, h]) = (words(&ends.remote), words(ends.local));
    let ports = (u32::from(ends.remote_port) << 16 | u32::from(ends.local_port)).to_be();
    // SAFETY: the caller vouches for the context. The socket is read only until it is released.
    unsafe {
        // A call for each family, as Linux 6.1 loses track of a length that passes through the stack.
        let socket = match ends.is_ipv6 {
            true => find(context, lookup, [a, b, c, d, e, f, g, h, ports]),
            false => find(context, lookup, [a, e, ports]),
        };
        let Some(&bpf_sock { state, .. }) = socket.as_ref() else { return SocketState::ABSENT };
        bpf_sk_release(socket.cast());
        SocketState(state)
    }
}

/// `tuple` is a `bpf_sock_tuple`, whose length tells the kernel its family.
#[inline(always)]
unsafe fn find<const N: usize>(
    context: *mut c_void,
    lookup: Lookup,
    mut tuple: [u32; N],
) -> *mut bpf_sock {
    let (length, namespace) =
        (opaque(size_of_val(&tuple) as u64) as u32, BPF_F_CURRENT_NETNS as u64);
    // SAFETY: the caller vouches for the context, and the tuple is this long.
    unsafe { lookup(context, tuple.as_mut_ptr().cast(), length, namespace, 0) }
}

/// In network order. An IPv4 address is the first.
#[inline(always)]
fn words(address: &Address) -> [u32; 4] {
    bytemuck::cast([address.high.to_be(), address.low.to_be()])
}
