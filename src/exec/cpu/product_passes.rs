//! The passes that multiply a block by a factor.

use super::{Block, Rows, Run};
use crate::linalg::SignedParts;
use crate::matrix::{ColumnTotals, Factor};
use crate::passes::{
    BackProduct, GramProduct, Load, Operands, Pieces, Product, RowGramProduct, ScoreTotals,
    SignedScores,
};
use crate::runtime::{Partition, Real, Result, Sums};
use std::ops::Range;

/// The stored entries that are converted at once: enough for every thread, and to dwarf the work
/// on the vectors.
const ROUND_ENTRIES: usize = 1 << 20;
const ROUND_ENTRIES_PER_COLUMN: usize = 64;

impl<T: Real> Operands<'_, T> {
    fn rows<'a>(&self, block: &mut Block<'a>) -> Result<Rows<'a, '_, T>> {
        if self.is_frequent { block.read_often(&self.scaling) } else { block.read(&self.scaling) }
    }
}

impl<T: Real> Run for Product<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut Pieces<T>) -> Result<()> {
        *sums = Pieces(vec![self.0.rows(block)?.times(self.0.vectors.view())?]);
        Ok(())
    }
}

impl<T: Real> Run for BackProduct<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut Factor<T>) -> Result<()> {
        let own_rows = block.first_row..block.first_row + block.matrix.shape().0;
        self.0.rows(block)?.transposed_times(self.0.vectors.view().slice(own_rows), sums)
    }
}

impl<T: Real> Run for GramProduct<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut Factor<T>) -> Result<()> {
        let mut x = block.read(&self.0.scaling)?;
        if !x.has_fused_gram(self.0.vectors.width()) {
            x = self.0.rows(block)?;
        }
        x.gram_times(self.0.vectors.view(), sums)
    }
}

impl<T: Real> Run for RowGramProduct<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut Factor<T>) -> Result<()> {
        *sums = self.0.rows(block)?.row_gram_times(self.0.vectors.view())?;
        Ok(())
    }
}

impl Run for ScoreTotals<'_> {
    fn run(&self, block: &mut Block, sums: &mut ColumnTotals) -> Result<()> {
        let (rows, columns) = block.matrix.shape();
        let layout = block.matrix.layout();
        let before = |row| layout.map_or(0, |layout| layout.entries_before(row));
        let rounds = before(rows) / ROUND_ENTRIES.max(ROUND_ENTRIES_PER_COLUMN * columns);
        if rounds < 2 {
            *sums = self.of(block)?;
            return Ok(());
        }
        // A round at a time, so that the stored values are never all held in double precision.
        let of_round = |rows: Range<usize>| {
            let weights = block.sample_weights.map(|weights| &weights[rows.clone()]);
            self.of(&mut Block::new(block.matrix.slice_rows(rows), weights, block.workers.clone()))
        };
        let rounds = Partition::balanced(rows, rounds, before);
        *sums = Sums::total(rounds.tasks().map(of_round).collect::<Result<Vec<_>>>()?);
        Ok(())
    }
}

impl ScoreTotals<'_> {
    fn of(&self, block: &mut Block) -> Result<ColumnTotals> {
        let x = self.0.rows(block)?;
        let scores = x.times(self.0.vectors.view())?;
        Ok(ColumnTotals::of(scores.view(), x.weigh(&scores)?.view()))
    }
}

impl<T: Real> Run for SignedScores<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut SignedParts) -> Result<()> {
        let x = self.0.rows(block)?;
        *sums =
            SignedParts::of(&x.times(self.0.vectors.view())?, |part| x.weigh(part), &x.workers)?;
        sums.weight = x.sample_weights.map_or(sums.weight, |weights| weights.iter().sum());
        Ok(())
    }
}

impl Run for Load<'_> {
    fn run(&self, block: &mut Block, sums: &mut Pieces<f64>) -> Result<()> {
        let (rows, columns) = block.matrix.shape();
        let mut x = Factor::zeros(rows, columns)?;
        block.read(&self.0)?.load(&(0..rows), &(0..columns), x.view_mut());
        *sums = Pieces(vec![x]);
        Ok(())
    }
}
