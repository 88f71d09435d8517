//! A hint to the processor.

/// Starts to bring `value` into the cache, and does not wait for it.
#[cfg(target_arch = "x86_64")]
pub fn prefetch<T: ?Sized>(value: &T) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

    const LINE: usize = 64;
    let start = std::ptr::from_ref(value).cast::<i8>();
    let end = start.addr() + size_of_val(value);
    for line in (start.addr() / LINE * LINE..end).step_by(LINE) {
        // SAFETY: every x86-64 has the instruction, and it faults on no address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(start.with_addr(line)) };
    }
}

/// Stable Rust has no such hint here.
#[cfg(not(target_arch = "x86_64"))]
pub fn prefetch<T: ?Sized>(_: &T) {}
