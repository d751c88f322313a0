//! The little that `polls.rs` must know of an instruction of x86-64.

use std::ffi::c_int;

use libc::{
    REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RAX, REG_RBP, REG_RBX, REG_RCX,
    REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP, mcontext_t,
};

/// In the order of their numbers in an instruction.
const REGISTERS: [c_int; 16] = [
    REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9, REG_R10, REG_R11,
    REG_R12, REG_R13, REG_R14, REG_R15,
];

/// # Safety
/// It must be memory that the thread has just used, or is about to.
pub unsafe fn byte(address: u64) -> u8 {
    // SAFETY: see above.
    unsafe { std::ptr::with_exposed_provenance::<u8>(address as usize).read_volatile() }
}

/// The address and the size of a result that is in no register, as that of `add qword ptr [rax], 1`. The encodings are
/// those of Intel's manual, volume 2, chapter 2 and appendix A.
///
/// # Safety
/// The instruction at `code` has just run, and has left `state`.
pub unsafe fn computed_in_memory(mut code: u64, state: &mcontext_t) -> Option<(u64, u64)> {
    let mut take = || {
        code += 1;
        // SAFETY: no byte is taken that the instruction lacks.
        unsafe { byte(code - 1) }
    };
    let (mut opcode, mut size_bytes, mut address, mut rex) = (take(), 4, 0u64, 0);
    while let 0x40..=0x4f | 0x64 | 0x66 | 0xf0 | 0x2e | 0x3e = opcode {
        match opcode {
            0x40..=0x4f => rex = opcode,
            // SAFETY: it takes no argument. With glibc it gives the base of `fs`.
            0x64 => address = unsafe { libc::pthread_self() },
            0x66 => size_bytes = 2,
            _ => {}
        }
        opcode = take();
    }
    let size_bytes = match opcode {
        0x0f if !matches!(take(), 0xa4 | 0xa5 | 0xab..=0xad | 0xb3 | 0xba | 0xbb) => return None,
        0x0f => 1,
        ..0x38 if opcode & 7 > 1 => return None,
        ..0x38 | 0x80 | 0x81 | 0x83 | 0xc0 | 0xc1 | 0xd0..=0xd3 | 0xf6 | 0xf7 | 0xfe | 0xff => {
            match opcode & 1 {
                0 => 1,
                _ if rex & 8 != 0 => 8,
                _ => size_bytes,
            }
        }
        _ => return None,
    };
    let operands = take();
    let (mode, operation, mut base) = (operands >> 6, operands >> 3 & 7, operands & 7);
    let is_in_place = match opcode {
        0xf6 | 0xf7 => matches!(operation, 2 | 3),
        0xfe | 0xff => operation < 2,
        _ => true,
    };
    if mode == 3 || !is_in_place {
        return None;
    }
    let register = |number: u8| state.gregs[REGISTERS[usize::from(number)] as usize] as u64;
    if base == 4 {
        let scaled = take();
        let index = (scaled >> 3 & 7) | (rex & 2) << 2;
        address = address.wrapping_add(if index == 4 { 0 } else { register(index) << (scaled >> 6) });
        base = scaled & 7;
    } else if (mode, base) == (0, 5) {
        address = address.wrapping_add(state.gregs[REG_RIP as usize] as u64);
    }
    let offset = match (mode, base) {
        (1, _) => i32::from(take() as i8),
        (2, _) | (0, 5) => i32::from_le_bytes([take(), take(), take(), take()]),
        _ => 0,
    };
    if (mode, base) != (0, 5) {
        address = address.wrapping_add(register(base | (rex & 1) << 3));
    }
    Some((address.wrapping_add_signed(offset.into()), size_bytes))
}
