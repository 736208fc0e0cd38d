//! The core of rankfold: non-negative matrix factorization, Oja's rule and truncated SVD.
//!
//! Each module uses only those listed before it.

pub mod error;

pub mod memory;

pub mod parallel;

pub mod simd;

pub mod matrix;

pub mod kernels;

pub mod tall;

pub mod source;

pub mod svd;

pub mod oja;

pub mod nmf;

#[cfg(feature = "python")]
mod python;

// TUNING
pub static KNOBS: std::sync::RwLock<Vec<(String, f64)>> = std::sync::RwLock::new(Vec::new());
pub static ANY: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
pub static COUNTS: [std::sync::atomic::AtomicUsize; 4] =
    [const { std::sync::atomic::AtomicUsize::new(0) }; 4];
pub fn knob(name: &str, default: f64) -> f64 {
    if !ANY.load(std::sync::atomic::Ordering::Relaxed) {
        return default;
    }
    KNOBS.read().unwrap().iter().find(|(n, _)| n == name).map_or(default, |(_, v)| *v)
}
pub fn count(i: usize) {
    if ANY.load(std::sync::atomic::Ordering::Relaxed) {
        COUNTS[i].fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    }
}
