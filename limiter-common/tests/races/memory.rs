//! A table of one group in loom's memory, and the search through its interleavings.

use std::{
    cell::{Cell, RefCell},
    sync::{
        Arc, Mutex,
        atomic::Ordering::{self, Relaxed},
    },
};

use limiter_common::{
    layout::{
        slot::{Group, RESERVED_GROUPS},
        word::Atomic,
    },
    table::Groups,
};

/// A safeguard to take away, to show that a check depends on it.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    RelaxedOrderings,
    NoSalt,
}

/// The error names the promise that was broken.
pub type Outcome = Result<(), &'static str>;

type Interruption = (u32, Box<dyn FnOnce()>);

// Loom runs all the threads of a model on the thread of its test.
thread_local! {
    static FAULT: Cell<Fault> = const { Cell::new(Fault::None) };
    static INTERRUPTION: RefCell<Option<Interruption>> = const { RefCell::new(None) };
}

/// Runs `scenario` in every order that switches away from a running CPU up to `preemptions` times,
/// and with every stale value that the orderings allow. Gives the first failure.
/// `LOOM_MAX_PREEMPTIONS` asks for a deeper search.
pub fn explore(
    fault: Fault,
    preemptions: usize,
    scenario: impl Fn(&Arc<Memory>) -> Outcome + Send + Sync + 'static,
) -> Outcome {
    FAULT.set(fault);
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.max_branches = 50_000;
    let outcome = Arc::new(Mutex::new(Ok(())));
    let first = outcome.clone();
    model.check(move || {
        let latest = scenario(&Arc::default());
        let mut first = first.lock().unwrap();
        *first = first.and(latest);
    });
    *outcome.lock().unwrap()
}

/// Runs both at once, and gives both results.
pub fn race<A: 'static, B>(
    memory: &Arc<Memory>,
    one: impl FnOnce(&Memory) -> A + 'static,
    other: impl FnOnce(&Memory) -> B,
) -> (A, B) {
    let shared = memory.clone();
    let thread = loom::thread::spawn(move || one(&shared));
    let second = other(memory);
    (thread.join().unwrap(), second)
}

/// Stops `work` after so many accesses to memory, until `meanwhile` has run from start to end. Gives
/// nothing if the work was over by then.
pub fn stop_after<T: 'static>(
    accesses: u32,
    work: impl FnOnce(),
    meanwhile: impl FnOnce() -> T + 'static,
) -> Option<T> {
    let (sender, result) = std::sync::mpsc::channel();
    INTERRUPTION.set(Some((accesses, Box::new(move || sender.send(meanwhile()).unwrap()))));
    work();
    INTERRUPTION.take();
    result.try_recv().ok()
}

#[derive(Default)]
pub struct Memory(Group<Checked>);

impl Groups for Memory {
    type Word = Checked;

    fn group(&self, index: u32) -> Option<&Group<Checked>> {
        (index == RESERVED_GROUPS).then_some(&self.0)
    }

    fn shared_groups(&self) -> u32 {
        1
    }

    fn is_salted(&self) -> bool {
        FAULT.get() != Fault::NoSalt
    }
}

#[derive(Default)]
pub struct Checked(loom::sync::atomic::AtomicU64);

impl Atomic for Checked {
    fn load(&self, order: Ordering) -> u64 {
        self.0.load(access(order))
    }

    /// Loom leaves a plain store unordered against another CPU's earlier swap of the same word, so
    /// a later load may see that swap win, which no memory model allows. It does order two swaps.
    fn store(&self, value: u64, order: Ordering) {
        self.0.swap(value, access(order));
    }

    fn fetch_add(&self, amount: u64, order: Ordering) -> u64 {
        self.0.fetch_add(amount, access(order))
    }

    fn compare_exchange(&self, seen: u64, next: u64, order: Ordering) -> bool {
        self.0.compare_exchange(seen, next, access(order), Relaxed).is_ok()
    }
}

/// Comes before every access, and gives the ordering for it.
fn access(order: Ordering) -> Ordering {
    match INTERRUPTION.take() {
        Some((0, meanwhile)) => meanwhile(),
        Some((left, meanwhile)) => INTERRUPTION.set(Some((left - 1, meanwhile))),
        None => {}
    }
    if FAULT.get() == Fault::RelaxedOrderings { Relaxed } else { order }
}
