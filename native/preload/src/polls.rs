//! Tells a loop that polls for ever from one that may give up, on the software device only.
//!
//! A *lap* is what the program does between two calls of CUDA's or NCCL's. Once the job seems to hang, a thread that polls
//! runs its laps one instruction at a time, by the processor's trap flag. A lap's digest has the registers at each
//! instruction, and whatever was computed in memory. So it has every value that the lap can act on, wherever that is kept.
//! If some laps are followed by the very same laps, the thread is back in the state that it was in, and the loop is endless.

use std::arch::asm;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use libc::{
    REG_EFL, REG_R8, REG_R9, REG_R10, REG_R11, REG_RAX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP,
    mcontext_t,
};

use crate::instruction::{byte, computed_in_memory};
use crate::objects::{self, Object};
use crate::signs;

/// Past either, the loop may give up for all we know.
const MOST_LAPS: usize = 512;
const MOST_STEPS: u32 = 50_000;

const TRAP_FLAG: i64 = 0x100;
const ARITHMETIC_FLAGS: i64 = 0x8d5;
const RED_ZONE_BYTES: usize = 128;

/// What is known of the loop that a thread is in.
#[derive(Default)]
pub enum Loop {
    #[default]
    MayGiveUp,
    /// With the digests of its laps so far.
    Traced(Vec<u64>),
    Endless,
}

#[derive(Clone, Copy)]
struct Lap {
    stage: Stage,
    digest: u64,
    steps: u32,
    /// The instruction that has just run.
    last: u64,
}

#[derive(Clone, Copy)]
enum Stage {
    /// The rest of our function, whose registers differ from call to call.
    Leaving,
    Program,
    /// The start of our next one, which was entered with this stack pointer.
    Entering(u64),
    /// It has done something that may turn out otherwise next time.
    Lost,
}

thread_local! {
    static LAP: Cell<Option<Lap>> = const { Cell::new(None) };
}

/// The kernel's library of clocks, and what the program does on `SIGTRAP`.
static SETTING: OnceLock<(Option<Object>, libc::sigaction)> = OnceLock::new();

impl Loop {
    /// As the thread leaves a call. The caller must then let go of its locks, and call [`start_stepping`].
    pub fn begin_lap(&self) {
        if !matches!(self, Self::Traced(_)) {
            return;
        }
        // SAFETY: zeros are a valid action and a valid set, and `on_trap` has the type that `SA_SIGINFO` asks for.
        unsafe {
            let (mut ours, mut trap) = std::mem::zeroed::<(libc::sigaction, _)>();
            let clocks = || objects::at(libc::getauxval(libc::AT_SYSINFO_EHDR));
            SETTING.get_or_init(|| (clocks(), signs::action(libc::SIGTRAP)));
            (ours.sa_sigaction, ours.sa_flags) = (on_trap as *const () as usize, libc::SA_SIGINFO);
            libc::sigaction(libc::SIGTRAP, &ours, std::ptr::null_mut());
            libc::sigaddset(&mut trap, libc::SIGTRAP);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &trap, std::ptr::null_mut());
        }
        LAP.set(Some(Lap { stage: Stage::Leaving, digest: 0, steps: 0, last: 0 }));
    }

    /// As it enters the next, after [`stop_stepping`].
    pub fn end_lap(&mut self) {
        let (Some(lap), Self::Traced(digests)) = (LAP.take(), &mut *self) else { return };
        digests.push(lap.digest);
        let count = digests.len();
        let repeats = |period: usize| digests[..count - period].ends_with(&digests[count - period..]);
        if !matches!(lap.stage, Stage::Entering(_)) || count > MOST_LAPS {
            *self = Self::MayGiveUp;
        } else if (1..=count / 2).any(repeats) {
            *self = Self::Endless;
        }
    }
}

pub fn start_stepping() {
    if LAP.get().is_some() {
        // SAFETY: `on_trap` takes the traps.
        unsafe { asm!("pushfq", "or qword ptr [rsp], {}", "popfq", const TRAP_FLAG) };
    }
}

pub fn stop_stepping() {
    // SAFETY: it changes nothing but that flag.
    unsafe { asm!("pushfq", "and qword ptr [rsp], {}", "popfq", const !TRAP_FLAG) };
}

/// It runs between two instructions of the program's, so it takes no lock and no memory.
unsafe extern "C" fn on_trap(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some((clocks, before)) = SETTING.get() else { return };
    // SAFETY: the kernel gives valid pointers, and the state of this thread.
    unsafe {
        let state = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext;
        let Some(mut lap) = LAP.get().filter(|_| (*info).si_code > 0 && (*info).si_code != libc::SI_KERNEL)
        else {
            libc::sigaction(signal, before, std::ptr::null_mut());
            libc::raise(signal);
            return;
        };
        lap.stage = lap.step(state, clocks.as_ref());
        (lap.last, lap.steps) = (state.gregs[REG_RIP as usize] as u64, lap.steps + 1);
        if matches!(lap.stage, Stage::Lost) {
            state.gregs[REG_EFL as usize] &= !TRAP_FLAG;
        }
        LAP.set(Some(lap));
    }
}

impl Lap {
    fn add(&mut self, word: u64) {
        self.digest = (self.digest ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    }

    /// # Safety
    /// `state` is this thread's, as a trap has left it.
    unsafe fn step(&mut self, state: &mut mcontext_t, clocks: Option<&Object>) -> Stage {
        const RET: u8 = 0xc3;
        let [next, stack, call] = [REG_RIP, REG_RSP, REG_RAX].map(|it| state.gregs[it as usize] as u64);
        let own = objects::own();
        // SAFETY: the two instructions are code, and the rest is the caller's contract.
        unsafe {
            // Any other call of the system's can bring news, or block the traps.
            let sleeps = [libc::SYS_sched_yield, libc::SYS_nanosleep, libc::SYS_clock_nanosleep];
            let asks = byte(next) == 0x0f && byte(next + 1) == 0x05 && !sleeps.contains(&(call as i64));
            if asks || clocks.is_some_and(|clocks| clocks.holds(next)) || self.steps > MOST_STEPS {
                return Stage::Lost;
            }
            match self.stage {
                Stage::Leaving if own.holds(self.last) && byte(self.last) == RET && !own.holds(next) => {
                    clear_scratch(state)
                }
                Stage::Entering(entry) if stack > entry => return Stage::Lost,
                Stage::Program => {
                    let (start, size_bytes) = computed_in_memory(self.last, state).unwrap_or_default();
                    (start..start + size_bytes).for_each(|address| self.add(byte(address).into()));
                }
                stage => return stage,
            }
            let floats = &*state.fpregs;
            floats._xmm.iter().flat_map(|it| it.element).for_each(|word| self.add(word.into()));
            floats._st.iter().flat_map(|it| it.significand).for_each(|word| self.add(word.into()));
        }
        state.gregs[..=REG_RIP as usize].iter().for_each(|&word| self.add(word as u64));
        if own.holds(next) { Stage::Entering(stack) } else { Stage::Program }
    }
}

/// Clears what a call may leave anything in.
///
/// # Safety
/// The thread has just returned from one, whose result is in `rax`.
unsafe fn clear_scratch(state: &mut mcontext_t) {
    for register in [REG_RCX, REG_RDX, REG_RSI, REG_RDI, REG_R8, REG_R9, REG_R10, REG_R11] {
        state.gregs[register as usize] = 0;
    }
    state.gregs[REG_EFL as usize] &= !ARITHMETIC_FLAGS;
    let stack = std::ptr::with_exposed_provenance_mut::<u8>(state.gregs[REG_RSP as usize] as usize);
    // SAFETY: see above. The kernel puts a signal's frame below the red zone.
    unsafe {
        (*state.fpregs)._xmm.iter_mut().for_each(|it| it.element = [0; 4]);
        stack.sub(RED_ZONE_BYTES).write_bytes(0, RED_ZONE_BYTES);
    }
}
