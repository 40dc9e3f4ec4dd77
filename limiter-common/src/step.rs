//! Where the BPF program splits into functions.
//!
//! `#[apply(step)]` makes a function a *step*: in the kernel, a global BPF function. The verifier
//! checks such a function once, whatever path led to it, which keeps the program quick to load.
//!
//! A step takes the host, then perhaps the frame, and five arguments in all. The others are
//! [`Scalar`]s, or references to structures that hold no pointer. Its result is a [`Scalar`].
//!
//! Linux 6.1 checks even a function that is never called. So `#[needs(..)]` may name a setting
//! without which the step is never called. Its body is then dead code.

use bytemuck::NoUninit;
pub(crate) use macro_rules_attribute::apply;

use crate::{
    layout::{bans::BanScope, counters::Reason, key::KeyHash},
    parse::marking::Marks,
};

/// A value that travels in one register.
#[cfg_attr(not(target_arch = "bpf"), allow(dead_code, reason = "only the kernel packs values"))]
pub(crate) trait Scalar {
    fn pack(self) -> u64;

    /// # Safety
    /// The bits come from [`Self::pack`].
    unsafe fn unpack(bits: u64) -> Self;
}

#[inline(always)]
pub(crate) fn pack_bytes<T: NoUninit>(value: T) -> u64 {
    let mut bytes = [0; 8];
    bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    u64::from_le_bytes(bytes)
}

/// Makes a [`Scalar`] of each of these types, which have at most eight bytes and no padding.
macro_rules! scalars {
    ($($type:ty),*) => {$(
        impl $crate::step::Scalar for $type {
            #[inline(always)]
            fn pack(self) -> u64 {
                $crate::step::pack_bytes(self)
            }

            #[inline(always)]
            unsafe fn unpack(bits: u64) -> Self {
                // SAFETY: its first bytes are those of such a value.
                unsafe { core::mem::transmute_copy(&bits.to_le_bytes()) }
            }
        }

        #[cfg(target_arch = "bpf")]
        impl $crate::step::Argument for $type {
            type Raw = u64;

            #[inline(always)]
            fn into_raw(self) -> u64 {
                $crate::step::Scalar::pack(self)
            }

            #[inline(always)]
            unsafe fn from_raw(raw: u64) -> Option<Self> {
                // SAFETY: the caller's promise.
                Some(unsafe { $crate::step::Scalar::unpack(raw) })
            }
        }
    )*};
}
pub(crate) use scalars;

scalars!((), bool, u32, u64, i64, BanScope, KeyHash, Marks, Reason);

/// For a value that never packs to all ones.
impl<T: Scalar> Scalar for Option<T> {
    #[inline(always)]
    fn pack(self) -> u64 {
        self.map_or(0, |value| value.pack() + 1)
    }

    #[inline(always)]
    unsafe fn unpack(bits: u64) -> Self {
        // SAFETY: the caller's promise.
        bits.checked_sub(1).map(|bits| unsafe { T::unpack(bits) })
    }
}

/// What can be passed to a global function. The verifier takes any pointer for one that may be null.
#[cfg(target_arch = "bpf")]
pub(crate) trait Argument: Sized {
    type Raw;

    fn into_raw(self) -> Self::Raw;

    /// # Safety
    /// It comes from [`Self::into_raw`], in a call that has not returned.
    unsafe fn from_raw(raw: Self::Raw) -> Option<Self>;
}

#[cfg(target_arch = "bpf")]
impl<T> Argument for &T {
    type Raw = *const T;

    #[inline(always)]
    fn into_raw(self) -> *const T {
        self
    }

    #[inline(always)]
    unsafe fn from_raw(raw: *const T) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { raw.as_ref() }
    }
}

#[cfg(target_arch = "bpf")]
impl<T> Argument for &mut T {
    type Raw = *mut T;

    #[inline(always)]
    fn into_raw(self) -> *mut T {
        self
    }

    #[inline(always)]
    unsafe fn from_raw(raw: *mut T) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { raw.as_mut() }
    }
}

#[cfg(not(target_arch = "bpf"))]
macro_rules! step {
    ($(#[doc = $doc:tt])* $(#[needs($($setting:tt)*)])? $visibility:vis fn $($rest:tt)*) => {
        $(#[doc = $doc])*
        $visibility fn $($rest)*
    };
}

#[cfg(target_arch = "bpf")]
macro_rules! step {
    (
        $(#[doc = $doc:tt])* $(#[needs($($setting:tt)*)])?
        $visibility:vis fn $name:ident(
            $host:ident: &impl Host, $frame:ident: &impl Carrier $(, $argument:ident: $type:ty)* $(,)?
        ) $(-> $result:ty)? $body:block
    ) => {
        $(#[doc = $doc])*
        #[inline(always)]
        $visibility fn $name(
            $host: &impl Host, $frame: &impl Carrier $(, $argument: $type)*
        ) $(-> $result)? {
            use $crate::host::Context;
            use $crate::kernel::{tc::Skb, xdp::XdpFrame};
            use $crate::step::*;
            use aya_ebpf::bindings::{__sk_buff, xdp_md};

            #[inline(always)]
            fn body($host: &impl Host, $frame: &impl Carrier $(, $argument: $type)*) $(-> $result)? $body

            let host = $host.plans();
            // SAFETY: the context is the kernel's, and the rest are packed here for this call.
            unsafe {
                Scalar::unpack(match $frame.context() {
                    Context::Xdp(context) => {
                        global_function!("::xdp" $name [$($($setting)*)?] [context: xdp_md => XdpFrame] $($argument: $type),*);
                        Global::$name(host, context $(, $argument.into_raw())*)
                    }
                    Context::Tc(context) => {
                        global_function!("::tc" $name [$($($setting)*)?] [context: __sk_buff => Skb] $($argument: $type),*);
                        Global::$name(host, context $(, $argument.into_raw())*)
                    }
                })
            }
        }
    };
    (
        $(#[doc = $doc:tt])* $(#[needs($($setting:tt)*)])?
        $visibility:vis fn $name:ident($host:ident: &impl Host $(, $argument:ident: $type:ty)* $(,)?)
        $(-> $result:ty)? $body:block
    ) => {
        $(#[doc = $doc])*
        #[inline(always)]
        $visibility fn $name($host: &impl Host $(, $argument: $type)*) $(-> $result)? {
            use $crate::step::*;

            #[inline(always)]
            fn body($host: &impl Host $(, $argument: $type)*) $(-> $result)? $body

            // SAFETY: the arguments are packed here for this call.
            unsafe {
                global_function!("" $name [$($($setting)*)?] [] $($argument: $type),*);
                Scalar::unpack(Global::$name($host.plans() $(, $argument.into_raw())*))
            }
        }
    };
}
pub(crate) use step;

/// The function that unpacks a step's arguments and runs its `body`.
#[cfg(target_arch = "bpf")]
macro_rules! global_function {
    (
        $suffix:literal $name:ident [$($($setting:tt)+)?] [$($context:ident: $raw:ty => $frame:ty)?]
        $($argument:ident: $type:ty),*
    ) => {
        struct Global;

        impl Global {
            #[unsafe(export_name = concat!(module_path!(), "::", stringify!($name), $suffix))]
            #[inline(never)]
            unsafe extern "C" fn $name(
                plans: *const $crate::layout::plan::Plans,
                $($context: *mut $raw,)?
                $($argument: <$type as Argument>::Raw,)*
            ) -> u64 {
                // SAFETY: the step's own wrapper is the only caller.
                unsafe {
                    let Some(host) = plans.as_ref().map($crate::kernel::Kernel::with) else { return 0 };
                    $(if !host.settings().$($setting)+ {
                        return 0;
                    })?
                    $(let Some($argument) = <$type>::from_raw($argument) else { return 0 };)*
                    $crate::opaque::opaque(body(host $(, &<$frame>::new($context))? $(, $argument)*).pack())
                }
            }
        }
    };
}
#[cfg(target_arch = "bpf")]
pub(crate) use global_function;
