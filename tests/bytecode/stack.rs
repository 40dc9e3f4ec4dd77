//! The stack that the shipped programs need, counted as Linux 6.1 counts it.

use std::collections::BTreeSet;

use aya_obj::{Object, generated::bpf_insn};

static FOR_X86: &[u8] = aya::include_bytes_aligned!("../../limiter-user/bpf/limiter.o");
static WITH_BARRIERS: &[u8] =
    aya::include_bytes_aligned!("../../limiter-user/bpf/limiter-barriers.o");

const STACK: usize = 512;

/// Linux 6.1 rounds each frame up to a multiple of this.
const FRAME_UNIT: usize = 32;
const MOST_FRAMES: usize = 8;

const FRAME_POINTER: u8 = 10;
const CALL: u8 = 0x85;
const TO_OWN_FUNCTION: u8 = 1;
const MOVE_REGISTER: u8 = 0xbf;
const ADD_CONSTANT: u8 = 0x07;
const ATOMIC: u8 = 0xdb;
const EXCHANGE: i32 = 0xe1;

#[test]
fn only_the_object_for_weakly_ordered_cpus_has_barriers() {
    let barriers = |object| {
        let functions = Object::parse(object).unwrap().functions.into_values();
        let is_barrier =
            |instruction: &bpf_insn| (instruction.code, instruction.imm) == (ATOMIC, EXCHANGE);
        let with = functions.filter(|function| function.instructions.iter().any(is_barrier));
        with.map(|function| function.name).collect::<BTreeSet<_>>()
    };
    assert_eq!(barriers(FOR_X86), BTreeSet::new());
    for reader in ["locate::find", "locate::take_slot", "judge::consult_log", "limiter_switch"] {
        assert!(barriers(WITH_BARRIERS).iter().any(|name| name.ends_with(reader)), "{reader}");
    }
}

#[test]
fn the_deepest_call_chain_leaves_room_to_grow() {
    [FOR_X86, WITH_BARRIERS].into_iter().for_each(assert_room_on_the_stack);
}

fn assert_room_on_the_stack(object: &[u8]) {
    let mut object = Object::parse(object).unwrap();
    let sections = object.functions.keys().map(|(section, _)| *section).collect();
    object.relocate_calls(&sections).unwrap();
    // New features go in the general route.
    for (name, room) in [
        ("limiter_policy", 96),
        ("limiter_tc", 96),
        ("limiter_track", 96),
        ("limiter_hot", 32),
        ("limiter_police", 32),
    ] {
        let code = &object.functions[&object.programs[name].function_key()].instructions;
        let starts = callees(code, 0..code.len()).chain([0, code.len()]).collect();
        let (bytes, frames) = deepest(code, &starts, 0);
        println!("{name}: {bytes} bytes, {frames} frames");
        assert!((4 * FRAME_UNIT..=STACK - room).contains(&bytes), "{name} takes {bytes} bytes");
        assert!(frames < MOST_FRAMES, "{name} has a chain of {frames} calls");
    }
}

/// The most bytes, and the most frames, of any chain that begins with the function at `start`.
fn deepest(code: &[bpf_insn], starts: &BTreeSet<usize>, start: usize) -> (usize, usize) {
    let body = start..*starts.range(start + 1..).next().unwrap();
    let own = frame_size(&code[body.clone()]).max(1).next_multiple_of(FRAME_UNIT);
    let below: Vec<_> = callees(code, body).map(|callee| deepest(code, starts, callee)).collect();
    let most = |part: fn(&(usize, usize)) -> usize| below.iter().map(part).max().unwrap_or(0);
    (own + most(|chain| chain.0), 1 + most(|chain| chain.1))
}

fn callees(code: &[bpf_insn], body: std::ops::Range<usize>) -> impl Iterator<Item = usize> {
    body.filter(|at| code[*at].code == CALL && code[*at].src_reg() == TO_OWN_FUNCTION)
        .map(|at| (at + 1).strict_add_signed(code[at].imm as isize))
}

/// The lowest offset from the frame pointer that is accessed, or has its address taken.
fn frame_size(body: &[bpf_insn]) -> usize {
    let offsets = body.iter().enumerate().map(|(at, instruction)| {
        if ![instruction.src_reg(), instruction.dst_reg()].contains(&FRAME_POINTER) {
            0
        } else if instruction.code == MOVE_REGISTER {
            let is_offset = |next: &&bpf_insn| {
                next.code == ADD_CONSTANT && next.dst_reg() == instruction.dst_reg()
            };
            body[at..].iter().find(is_offset).unwrap().imm
        } else {
            instruction.off.into()
        }
    });
    offsets.min().unwrap().unsigned_abs() as usize
}
