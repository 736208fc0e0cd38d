//! The basis that Lanczos builds, reorthogonalised whenever a probe shows the need.

use crate::linalg::{
    Eigen, Orthonormal, Write, combine, for_tiles, inner, leading_pairs, orthonormalize, product,
    project_out, random,
};
use crate::matrix::{Factor, Panel};
use crate::runtime::{Result, Workers};

/// Rounding alone costs a block this much orthogonality, so there is no use in probing for less.
const LEAST_ORTHOGONALITY_LOSS: f64 = 1e-14;

/// An orthonormal basis, and the operator as seen in it.
pub struct Krylov {
    blocks: Vec<Factor<f64>>,
    /// Only the lower triangle is kept.
    projected: Factor<f64>,
    /// The sum of the blocks: one product with it shows how far a new block leans on any of them.
    probe: Factor<f64>,
    /// How many more blocks must be orthogonalised in full, whatever the probe shows.
    owed: usize,
    /// The largest cosine that the probe has let pass.
    pub orthogonality_loss: f64,
}

impl Krylov {
    pub fn new(capacity: usize, dimension: usize, width: usize) -> Result<Self> {
        let (projected, probe) =
            (Factor::zeros(capacity, capacity)?, Factor::zeros(dimension, width)?);
        Ok(Self { blocks: Vec::new(), projected, probe, owed: 0, orthogonality_loss: 0.0 })
    }

    /// Makes `block` orthonormal, and leaning too little to move a value by `tolerance`.
    pub fn orthonormalize(
        &mut self,
        block: &mut Factor<f64>,
        known: &[Panel<f64>],
        tolerance: f64,
        workers: &Workers,
    ) -> Result<()> {
        // Leaning by ω moves a value by about ω times the largest.
        let diagonal = (0..self.size()).map(|i| self.projected[(i, i)]);
        let spread = diagonal.clone().fold(f64::INFINITY, f64::min) / diagonal.fold(0.0, f64::max);
        let allowed = (tolerance * spread).min(f64::EPSILON.sqrt());
        if self.owed == 0 && known.is_empty() && allowed > LEAST_ORTHOGONALITY_LOSS {
            orthonormalize(block, &[], Orthonormal::Fully, workers)?;
            let cosines = inner(self.probe.view(), block.view(), workers)?;
            let orthogonality_loss =
                cosines.view().values().iter().fold(0.0, |most, cosine| cosine.abs().max(most));
            if orthogonality_loss < allowed {
                self.orthogonality_loss = self.orthogonality_loss.max(orthogonality_loss);
                return Ok(());
            }
            // The next block is made from this one and the one before, which also leans.
            self.owed = 2;
        }
        self.owed = self.owed.saturating_sub(1);
        orthonormalize(block, &[known, &self.basis()].concat(), Orthonormal::Fully, workers)
    }

    fn basis(&self) -> Vec<Panel<'_, f64>> {
        self.blocks.iter().map(Factor::view).collect()
    }

    pub fn size(&self) -> usize {
        self.blocks.iter().map(Factor::width).sum()
    }

    /// Adds `block`, and takes from its `image` the part in the basis: all in the last two blocks.
    pub fn extend(
        &mut self,
        block: Factor<f64>,
        image: &mut Factor<f64>,
        workers: &Workers,
    ) -> Result<()> {
        let first_row = self.size();
        for_tiles(&mut self.probe, 0, workers, |rows, mut sum| sum.add(block.view().slice(rows)))?;
        self.blocks.push(block);
        let coefficients =
            project_out(image, &self.basis()[self.blocks.len().saturating_sub(2)..], workers)?;
        let mut column = self.size() - coefficients.iter().map(Factor::rows).sum::<usize>();
        for part in &coefficients {
            for i in 0..part.rows() {
                for (j, &value) in part.row(i).iter().enumerate() {
                    self.projected[(first_row + j, column)] = value;
                }
                column += 1;
            }
        }
        Ok(())
    }

    /// The leading `count` eigenpairs of the operator as seen in the basis.
    pub fn ritz(&self, count: usize, workers: &Workers) -> Result<Eigen> {
        let size = self.size();
        let projected = Factor::from_fn(size, size, |i, j| self.projected[(i, j)])?;
        leading_pairs(projected.view(), count, workers)
    }

    /// The leading `count` Ritz vectors.
    pub fn vectors(&self, ritz: &Eigen, count: usize, workers: &Workers) -> Result<Factor<f64>> {
        let leading = ritz.vectors.select(&Vec::from_iter(0..count))?;
        let mut end = 0;
        let rows_of = |block: &Factor<f64>| {
            end += block.width();
            leading.view().slice(end - block.width()..end)
        };
        let coefficients: Vec<_> = self.blocks.iter().map(rows_of).collect();
        let mut vectors = Factor::zeros(self.blocks[0].rows(), count)?;
        combine(&mut vectors, &self.basis(), &coefficients, Write::Replace, workers)?;
        Ok(vectors)
    }

    /// Shrinks the basis to its leading `count` Ritz vectors.
    pub fn restart(&mut self, ritz: &Eigen, count: usize, workers: &Workers) -> Result<()> {
        let mut vectors = self.vectors(ritz, count, workers)?;
        orthonormalize(&mut vectors, &[], Orthonormal::Fully, workers)?;
        let mixture = random(count, self.probe.width(), 0, workers)?;
        self.probe = product(vectors.view(), &mixture, workers)?;
        (self.blocks, self.owed) = (vec![vectors], 2);
        self.projected.update(|i, j, _| if i == j && i < count { ritz.values[i] } else { 0.0 });
        Ok(())
    }
}
