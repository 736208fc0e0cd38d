//! A second mapping of a mapped file, which can be read even after the file is cut short.
//!
//! Reading a page past a file's end raises `SIGBUS`, which ends the process. Within a [`Mapping`],
//! the handler puts zeros in place of the lost pages and notes the loss. The owner's own mapping is
//! never touched, and any other fault goes to whoever handled it before.

use libc::{c_int, c_void, sigaction, siginfo_t};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// What the handler knows of one mapping. It can take no lock, so these are atomic.
struct Slot {
    /// Zero while the slot is free.
    start: AtomicUsize,
    /// Set after `start`, and cleared before it.
    end: AtomicUsize,
    is_cut: AtomicBool,
}

static SLOTS: [Slot; 1024] = [const {
    Slot { start: AtomicUsize::new(0), end: AtomicUsize::new(0), is_cut: AtomicBool::new(false) }
}; 1024];

static PAGE: AtomicUsize = AtomicUsize::new(0);

static EARLIER_HANDLER: OnceLock<sigaction> = OnceLock::new();

/// The same bytes as a range of a shared mapping, at another address, for as long as this lives.
pub struct Mapping {
    slot: &'static Slot,
    address: usize,
}

impl Mapping {
    /// `None` if the system will not map these bytes twice, as when they are copy-on-write.
    pub fn of(address: usize, length: usize) -> Option<Self> {
        EARLIER_HANDLER.get_or_init(install_handler);
        let page = PAGE.load(SeqCst);
        let offset = address % page;
        let length = offset.checked_add(length)?.checked_next_multiple_of(page)?;
        let first_page = (address - offset) as *mut c_void;
        // SAFETY: with an old size of zero nothing is unmapped, and the kernel checks the address.
        let start = unsafe { libc::mremap(first_page, 0, length, libc::MREMAP_MAYMOVE) };
        if start == libc::MAP_FAILED {
            return None;
        }
        let claim =
            |slot: &&Slot| slot.start.compare_exchange(0, start as _, SeqCst, SeqCst).is_ok();
        let Some(slot) = SLOTS.iter().find(claim) else {
            // SAFETY: this is the mapping that was just made, which nothing has seen.
            unsafe { libc::munmap(start, length) };
            return None;
        };
        slot.is_cut.store(false, SeqCst);
        slot.end.store(start as usize + length, SeqCst);
        Some(Self { slot, address: start as usize + offset })
    }

    /// Where the first of the bytes is.
    pub fn address(&self) -> usize {
        self.address
    }

    /// Whether a read has met a page that the file no longer has, and was given zeros.
    pub fn is_cut(&self) -> bool {
        self.slot.is_cut.load(SeqCst)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let (end, start) = (self.slot.end.swap(0, SeqCst), self.slot.start.swap(0, SeqCst));
        // SAFETY: `of` made this range for this value alone, and readers keep the value alive.
        unsafe { libc::munmap(start as *mut c_void, end - start) };
    }
}

fn install_handler() -> sigaction {
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature of `SA_SIGINFO`.
    unsafe {
        PAGE.store(libc::sysconf(libc::_SC_PAGESIZE) as usize, SeqCst);
        let [mut action, mut earlier]: [sigaction; 2] = std::mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &raw const action, &raw mut earlier);
        earlier
    }
}

extern "C" fn on_bus_error(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, whose address is used only for a fault.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr() as usize) };
    if code == libc::BUS_ADRERR && SLOTS.iter().any(|slot| slot.fill_from(address)) {
        return;
    }
    // SAFETY: both calls may be made in a handler, and the action is one that the kernel gave.
    unsafe {
        match EARLIER_HANDLER.get() {
            Some(earlier) => _ = libc::sigaction(signal, earlier, null_mut()),
            None => _ = libc::signal(signal, libc::SIG_DFL),
        }
        // A fault recurs by itself on return. A signal that was sent does not.
        if code <= 0 {
            libc::raise(signal);
        }
    }
}

impl Slot {
    /// Puts zeros from the page of `address` to the end, if that is within this mapping.
    fn fill_from(&self, address: usize) -> bool {
        let (end, start) = (self.end.load(SeqCst), self.start.load(SeqCst));
        // The second look at `end` tells if the slot changed hands between the two loads.
        if !(start..end).contains(&address) || start == 0 || self.end.load(SeqCst) != end {
            return false;
        }
        self.is_cut.store(true, SeqCst);
        let first = address - address % PAGE.load(SeqCst);
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the range is within a `Mapping`, which the faulting reader keeps alive.
        let zeros = unsafe { libc::mmap(first as _, end - first, libc::PROT_READ, kind, -1, 0) };
        zeros != libc::MAP_FAILED
    }
}
