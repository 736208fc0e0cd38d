//! What active-set methods do with a factor that is triangular in the columns of their support.

use crate::matrix::Panel;

/// Solves `r[:, columns] z = values` in place, where those columns are triangular. An entry that
/// explains no more than `negligible` of its row is left at zero.
pub fn back_substitute(r: Panel<f64>, columns: &[usize], values: &mut [f64], negligible: f64) {
    for i in (0..columns.len()).rev() {
        let (row, mut sums) = (r.row(i), [values[i], 0.0]);
        // From the far end, whose values are known first; two chains of additions take turns.
        for (&a, value) in columns[i + 1..].iter().zip(&values[i + 1..columns.len()]).rev() {
            sums = [sums[1], sums[0] - row[a] * value];
        }
        let rest = sums[0] + sums[1];
        values[i] = if rest.abs() > negligible { rest * row[columns[i]].recip() } else { 0.0 };
    }
}

/// The changes of support after which a descent among `k` columns must be cycling on rounding.
pub fn most_changes(k: usize) -> usize {
    8 * (k + 1)
}

/// False of NaN too.
pub fn is_positive(value: f64) -> bool {
    value > 0.0
}

/// Moves w towards the `minimum` over its `support` until an entry reaches zero, and gives that
/// one's place in the support. None if no entry would.
pub fn step_to_boundary(w: &mut [f64], support: &[usize], minimum: &[f64]) -> Option<usize> {
    let lasting =
        |at: usize| (w[support[at]] / (w[support[at]] - minimum[at]).max(f64::MIN_POSITIVE), at);
    let falling = (0..support.len()).filter(|&at| !is_positive(minimum[at]));
    let (share, position) = falling.map(lasting).min_by(|x, y| x.0.total_cmp(&y.0))?;
    for (&a, target) in support.iter().zip(minimum) {
        w[a] = (w[a] + share * (target - w[a])).max(0.0);
    }
    Some(position)
}
