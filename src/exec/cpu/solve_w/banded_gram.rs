//! A weighted Gram matrix of many components, as matrix products over bands of the entries.

use crate::kernels::{multiply_lower, transpose};
use crate::matrix::{Factor, Panel, PanelMut};
use crate::runtime::{Result, steps};

/// Entries in a band, whose copies stay in the second-level cache.
const BAND: usize = 240;

/// One thread's buffers.
pub struct BandedGram {
    band: Factor<f32>,
    upright: Factor<f32>,
    sums: Factor<f32>,
}

impl BandedGram {
    pub fn new(k: usize) -> Result<Self> {
        let (band, upright) = (Factor::zeros(k, BAND)?, Factor::zeros(BAND, k)?);
        Ok(Self { band, upright, sums: Factor::zeros(k, k)? })
    }

    /// As [`weighted_gram`](crate::kernels::weighted_gram), which reads all of the basis again for
    /// every few components.
    pub fn form(
        &mut self,
        mut out: PanelMut<f64>,
        basis: Panel<f32>,
        weights: &[f32],
        free: &[usize],
    ) {
        let (size, mut sums) = (free.len(), self.sums.scratch(free.len(), free.len()));
        sums.clear();
        for entries in steps(0..basis.width(), BAND) {
            let mut band = self.band.scratch(size, entries.len());
            let mut upright = self.upright.scratch(entries.len(), size);
            for (i, &a) in free.iter().enumerate() {
                let own = band.padded_row_mut(i);
                own.copy_from_slice(&basis.padded_row(a)[entries.start..][..own.len()]);
            }
            transpose(upright.reborrow(), band.view());
            for i in 0..size {
                let weighted = band.row_mut(i).iter_mut().zip(&weights[entries.clone()]);
                weighted.for_each(|(value, weight)| *value *= weight);
            }
            multiply_lower(sums.reborrow(), band.view().into(), upright.view(), 0);
        }
        for i in 0..size {
            for (j, &sum) in sums.row_mut(i)[..=i].iter().enumerate() {
                out.row_mut(i)[j] = sum.into();
                out.row_mut(j)[i] = sum.into();
            }
        }
    }
}
