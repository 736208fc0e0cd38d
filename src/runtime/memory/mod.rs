//! Allocation that fails with an error where Rust's own would abort the process.

mod cgroup;
#[cfg(target_os = "linux")]
mod mapping;

use super::{Error, Result};
use bytemuck::Zeroable;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[cfg(target_os = "linux")]
pub use mapping::Mapping;

/// Room for the allocations that cannot fail gracefully: small vectors, and those of libraries.
const HEADROOM: f64 = 16e6;
/// A block below this size is not worth a system call to see what it left.
const NEGLIGIBLE: f64 = 1e6;
/// One probe clears this much, since each takes a lock that stops the page faults of all threads.
const ALLOWANCE: usize = 64 << 20;

/// What is left of it.
static ALLOWED: AtomicUsize = AtomicUsize::new(0);

/// `length` zeros. Large blocks come untouched from the system, so threads fault them in together.
pub fn zeros<T: Zeroable>(length: usize) -> Result<Vec<T>> {
    let bytes = length as f64 * size_of::<T>() as f64;
    let values = bytemuck::try_zeroed_vec(length).map_err(|()| Error::OutOfMemory { bytes })?;
    if bytes >= NEGLIGIBLE {
        ensure_within_limit(bytes)?;
        ensure_headroom_after(bytes as usize)?;
        #[cfg(target_os = "linux")]
        prefer_huge_pages(&values);
    }
    Ok(values)
}

fn ensure_headroom_after(bytes: usize) -> Result<()> {
    if ALLOWED.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok() {
        return Ok(());
    }
    if !would_grant(HEADROOM as usize + ALLOWANCE) {
        return ensure_room(0.0);
    }
    ALLOWED.store(ALLOWANCE, Relaxed);
    Ok(())
}

/// Refuses at once a job of `bytes` in all that the system would not grant with room to spare.
///
/// Its buffers might each be granted one by one, and the process be killed when they fill.
pub fn ensure_room(bytes: f64) -> Result<()> {
    // Every call starts here, and so does whatever takes memory that `zeros` does not count.
    ALLOWED.store(0, Relaxed);
    if !would_grant((bytes + HEADROOM) as usize) {
        return Err(Error::OutOfMemory { bytes: bytes + HEADROOM });
    }
    ensure_within_limit(bytes)
}

/// The kernel grants a request that a container's limit will not cover, and kills later.
fn ensure_within_limit(bytes: f64) -> Result<()> {
    // Smaller requests are what the headroom is for, and would feel the reading of some files.
    if !cfg!(target_os = "linux") || bytes < HEADROOM {
        return Ok(());
    }
    let bytes = bytes + HEADROOM;
    match cgroup::room("/".as_ref()) {
        Some(room) if room < bytes => Err(Error::MemoryLimit { bytes, room }),
        _ => Ok(()),
    }
}

/// Only Linux can map a file twice without opening it again.
#[cfg(not(target_os = "linux"))]
pub enum Mapping {}

#[cfg(not(target_os = "linux"))]
impl Mapping {
    pub fn of(_address: usize, _length: usize) -> Option<Self> {
        None
    }

    pub fn address(&self) -> usize {
        match *self {}
    }

    pub fn is_cut(&self) -> bool {
        match *self {}
    }
}

/// Asks the kernel, since the allocator may answer from a heap that other threads cannot use.
#[cfg(target_os = "linux")]
fn would_grant(bytes: usize) -> bool {
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping overlaps nothing, and is unmapped unused.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0);
        start != libc::MAP_FAILED && libc::munmap(start, bytes) == 0
    }
}

/// macOS grants any request, and swaps until the disk is full. So the rule is the one that Linux
/// applies by itself, memory plus swap, with a swap of the size of the memory.
#[cfg(target_os = "macos")]
fn would_grant(bytes: usize) -> bool {
    // SAFETY: `sysconf` takes no pointer and changes nothing.
    let ask = |name| unsafe { libc::sysconf(name) } as f64;
    let memory = ask(libc::_SC_PHYS_PAGES) * ask(libc::_SC_PAGESIZE);
    // A sandbox may keep the answer back, which shows as -1.
    memory < 0.0 || bytes as f64 <= 2.0 * memory
}

/// Windows commits what it grants, so the allocator's answer holds.
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn would_grant(bytes: usize) -> bool {
    std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes).is_ok()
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
