//! Allocation that fails with an error where Rust's own would abort the process.

use crate::error::{Error, Result};
use bytemuck::Zeroable;

/// Room for the small allocations, thread stacks included, that accompany the counted ones.
const HEADROOM: f64 = 16e6;
/// A job below this size cannot be what exhausts the memory, and is not worth a system call.
const NEGLIGIBLE: f64 = 1e6;

/// `length` zeros. Large blocks come untouched from the system, so threads fault them in together.
pub fn zeros<T: Zeroable>(length: usize) -> Result<Vec<T>> {
    let bytes = length as f64 * size_of::<T>() as f64;
    let values = bytemuck::try_zeroed_vec(length).map_err(|()| Error::OutOfMemory { bytes })?;
    #[cfg(target_os = "linux")]
    prefer_huge_pages(&values);
    Ok(values)
}

/// Refuses at once a job of `bytes` in all that the system would not grant.
///
/// Its buffers might each be granted one by one, and the process be killed when they fill.
pub fn ensure_room(bytes: f64) -> Result<()> {
    if bytes < NEGLIGIBLE {
        return Ok(());
    }
    let mut probe = Vec::<u8>::new();
    let granted = probe.try_reserve_exact((bytes + HEADROOM) as usize);
    std::hint::black_box(&probe);
    granted.map_err(|_| Error::OutOfMemory { bytes })
}

/// Faulting in a transpose page by page would cost as much as filling it.
#[cfg(target_os = "linux")]
fn prefer_huge_pages<T>(values: &[T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = values.as_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let length = size_of_val(values).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        // SAFETY: `skipped + length` is within `values`, and this advice changes no contents.
        unsafe { libc::madvise(start.add(skipped).cast_mut().cast(), length, libc::MADV_HUGEPAGE) };
    }
}
