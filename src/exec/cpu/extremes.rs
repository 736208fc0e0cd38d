//! The row that is farthest from those that successive projection has chosen.

use super::{Block, Run};
use crate::kernels::dots;
use crate::matrix::Factor;
use crate::passes::{Farthest, FarthestRow, Sums};
use crate::runtime::{Partition, Result, TILE_ROWS, TOUCH};

/// Deviations of its noise that are taken off a row's distance, so that a faint or ragged row does
/// not win by its noise alone.
const DOUBT: f64 = 2.0;

/// What a block keeps between these passes, so that only the first reads X.
struct Projection {
    scores: Factor<f64>,
    rows: Vec<Row>,
    /// How many directions have been taken out.
    done: usize,
}

struct Row {
    /// The squared distance from the directions so far.
    squares: f64,
    /// The deviation of one score, judged by what the scores leave out.
    noise: f64,
    /// Zero for a row that does not count.
    divisor: f64,
}

impl FarthestRow<'_> {
    fn project(&self, block: &mut Block) -> Result<Projection> {
        let x = block.read::<f64>(&self.operands.scaling)?;
        let (mut scores, lengths) = (x.times(self.operands.vectors.view())?, x.squared_lengths()?);
        let k = scores.width() - 1;
        let rows = lengths.iter().enumerate().map(|(i, length)| {
            let sum = std::mem::replace(&mut scores[(i, k)], 0.0);
            let inside = scores.row(i).iter().map(|score| score * score).sum::<f64>();
            scores[(i, k)] = self.level.unwrap_or(0.0);
            Row {
                squares: inside + scores[(i, k)].powi(2),
                noise: ((length - inside).max(0.0) / (x.shape().1 - k).max(1) as f64).sqrt(),
                divisor: if x.weight(i) > 0.0 { self.level.unwrap_or(sum) } else { 0.0 },
            }
        });
        Ok(Projection { rows: rows.collect(), scores, done: 0 })
    }
}

impl Run for FarthestRow<'_> {
    fn run(&self, block: &mut Block, sums: &mut Farthest) -> Result<()> {
        let (count, width) = self.directions.shape();
        let held = block.state.rows.take().and_then(|any| any.downcast::<Projection>().ok());
        let mut projection = match held.filter(|_| count > 0) {
            Some(held) => held,
            None => Box::new(self.project(block)?),
        };
        let Projection { scores, rows, done } = &mut *projection;
        let doubt = DOUBT * ((width - 1 - count) as f64).sqrt();
        let (partition, zero) =
            (Partition::even(rows.len(), 4 * TOUCH * width), || Ok(Farthest::default()));
        let (out, buffer) = (&mut rows[..], || Ok([0.0; TILE_ROWS]));
        *sums =
            partition.reduce(&block.workers, out, buffer, zero, |along, best, range, rows| {
                let (tile, along) = (scores.view().slice(range), &mut along[..rows.len()]);
                for direction in *done..count {
                    dots(along, tile, self.directions.view().padded_row(direction));
                    rows.iter_mut()
                        .zip(&*along)
                        .for_each(|(row, along)| row.squares -= along * along);
                }
                let counted = rows.iter().enumerate().filter(|(_, row)| row.divisor > 0.0);
                let distances = counted.map(|(i, row)| {
                    (i, (row.squares.max(0.0).sqrt() - doubt * row.noise) / row.divisor)
                });
                if let Some((i, distance)) = distances.reduce(|a, b| if b.1 > a.1 { b } else { a })
                {
                    best.add(Farthest { distance, scores: tile.row(i).to_vec() });
                }
                Ok(())
            })?;
        *done = count;
        block.state.rows = Some(projection);
        Ok(())
    }
}
