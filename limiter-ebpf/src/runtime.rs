//! What every BPF object needs in place of a standard library.

#[cfg(target_arch = "bpf")]
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier rejects this loop, so a program that could panic never loads.
#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

/// Lets `cargo build --workspace` succeed on the host.
#[cfg(not(target_arch = "bpf"))]
#[cfg(not(test))]
pub fn main() -> std::process::ExitCode {
    eprintln!("this program runs in the kernel: build it with `cargo xtask build-ebpf`");
    std::process::ExitCode::FAILURE
}
