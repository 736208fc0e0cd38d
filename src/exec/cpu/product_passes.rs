//! The passes that multiply a block by a factor.

use super::{Block, Rows, Run};
use crate::linalg::SignedParts;
use crate::matrix::{ColumnTotals, Factor};
use crate::passes::{
    BackProduct, GramProduct, Load, Operands, Pieces, Product, RowGramProduct, ScoreTotals,
    SignedScores,
};
use crate::runtime::{Real, Result};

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
        let x = self.0.rows(block)?;
        let scores = x.times(self.0.vectors.view())?;
        *sums = ColumnTotals::of(scores.view(), x.weigh(&scores)?.view());
        Ok(())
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
