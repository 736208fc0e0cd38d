//! The moments and the scatter of two sets of rows, taken together.

use crate::exec::Moments;
use crate::linalg::from_tiles;
use crate::matrix::Factor;
use crate::runtime::{Result, Workers};

/// The moments of `a`, its weights times `kept`, and `b` together (Chan, Golub and LeVeque 1979),
/// and the one extra row whose square the move of the mean adds to the scatter.
pub fn pool(a: &Moments, kept: f64, b: &Moments) -> (Moments, Vec<f64>) {
    let (mut pooled, mut shift) = (b.clone(), vec![0.0; b.mean.len()]);
    for j in 0..shift.len() {
        let (earlier, step) = (kept * a.weight[j], a.mean[j] - b.mean[j]);
        pooled.weight[j] += earlier;
        let share = earlier / pooled.weight[j];
        shift[j] = step * (share * b.weight[j]).sqrt();
        pooled.mean[j] += share * step;
        pooled.scatter[j] += kept * a.scatter[j] + shift[j] * shift[j];
        pooled.least[j] = pooled.least[j].min(a.least[j]);
        pooled.greatest[j] = pooled.greatest[j].max(a.greatest[j]);
    }
    (pooled, shift)
}

/// Widens each column's extremes to plus and minus a power of two, which tells only their size.
pub fn blur_extremes(moments: &mut Moments) {
    const FRACTION: u64 = (1 << (f64::MANTISSA_DIGITS - 1)) - 1;
    for (least, greatest) in moments.least.iter_mut().zip(&mut moments.greatest) {
        let size = least.abs().max(greatest.abs());
        *greatest = f64::from_bits((size.to_bits() + FRACTION) & !FRACTION);
        *least = -*greatest;
    }
}

/// The columns of `scale * earlier`, then those of `later`, then `shift`; row j times `gains[j]`.
pub fn side_by_side(
    (earlier, scale): (Option<&Factor<f64>>, f64),
    later: &Factor<f64>,
    shift: &[f64],
    gains: &[f64],
    workers: &Workers,
) -> Result<Factor<f64>> {
    let first = earlier.map_or(0, Factor::width);
    from_tiles((shift.len(), first + later.width() + 1), 0, workers, |rows, mut tile| {
        for (local, row) in rows.enumerate() {
            let target = tile.row_mut(local);
            for (target, value) in
                target.iter_mut().zip(earlier.map_or(&[][..], |all| all.row(row)))
            {
                *target = scale * value;
            }
            target[first..first + later.width()].copy_from_slice(later.row(row));
            target[first + later.width()] = shift[row];
            for value in target {
                *value *= gains[row];
            }
        }
    })
}
