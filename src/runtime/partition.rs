//! How rows are cut into tasks and tiles, and the one loop that maps and reduces over them.
//!
//! Work is cut by its size and never by the thread count, and the tasks' sums are added in a
//! fixed tree, so any number of threads gives the same bits.

use super::{Pairwise, Result, Split, Sums, Workers};
use std::iter::repeat;
use std::ops::Range;

/// What reading and writing a value costs, counted in multiply-adds as all work is.
pub const TOUCH: usize = 8;
/// Rows that are converted, multiplied and updated while they are in the first-level cache.
pub const TILE_ROWS: usize = 64;
/// The work below which handing a task to another thread does not pay.
const TASK_WORK: usize = 1 << 20;
/// Tasks beyond this many must each be this many times longer, so that they cost few cores nothing.
const MANY_TASKS: usize = 256;
const LONGER: usize = 16;
/// Enough tasks to balance 256 cores.
const MAX_TASKS: usize = 1024;
/// Even cuts fall on multiples of this, so that a kernel's blocks of rows are full.
const ALIGNMENT: usize = 16;

/// Consecutive tasks that cover some rows. A thread walks its task a tile at a time.
pub struct Partition {
    /// Zero, and then where each task ends.
    cuts: Vec<usize>,
    tile: usize,
}

impl Partition {
    /// As many tasks as `rows` rows are worth at `row_work` each.
    pub fn even(rows: usize, row_work: usize) -> Self {
        let blocks = rows.div_ceil(ALIGNMENT);
        let count = task_count(rows.saturating_mul(row_work)).min(blocks).max(1);
        Self::ending_at((1..=count).map(|task| rows.min(blocks * task / count * ALIGNMENT)))
    }

    /// As many tasks as the rows are worth, given the work before each row.
    pub fn by_work(rows: usize, work_before: impl Fn(usize) -> usize) -> Self {
        Self::balanced(rows, task_count(work_before(rows)), work_before)
    }

    /// At most `count` tasks of like work. The count may follow the threads only if no sum does.
    pub fn balanced(rows: usize, count: usize, work_before: impl Fn(usize) -> usize) -> Self {
        let share = work_before(rows).div_ceil(count);
        let end = |task: usize| {
            let (mut low, mut high) = (0, rows);
            while low < high {
                let middle = usize::midpoint(low, high);
                if work_before(middle) < share * task { low = middle + 1 } else { high = middle }
            }
            low
        };
        let mut ends = Vec::from_iter((1..count).map(end).filter(|end| (1..rows).contains(end)));
        ends.dedup();
        Self::ending_at(ends.into_iter().chain([rows]))
    }

    /// Tasks with the given ends, which must not fall.
    pub fn ending_at(ends: impl IntoIterator<Item = usize>) -> Self {
        Self { cuts: [0].into_iter().chain(ends).collect(), tile: TILE_ROWS }
    }

    /// Joins neighbours until there are at most `count` tasks, for when each needs a sum of its own.
    pub fn at_most(self, count: usize) -> Self {
        let (had, kept) = (self.count(), power_of_two(count).min(self.count()));
        Self { cuts: (0..=kept).map(|task| self.cuts[task * had / kept]).collect(), ..self }
    }

    /// As [`Self::at_most`], so that a task has `rows` rows on average.
    pub fn no_shorter_than(self, rows: usize) -> Self {
        let count = self.cuts[self.count()] / rows.max(1);
        self.at_most(count)
    }

    /// With tiles of `tile` rows in place of [`TILE_ROWS`].
    pub fn tiled(self, tile: usize) -> Self {
        Self { tile, ..self }
    }

    /// With each task as one tile.
    pub fn untiled(self) -> Self {
        self.tiled(usize::MAX)
    }

    pub fn count(&self) -> usize {
        self.cuts.len() - 1
    }

    pub fn tasks(&self) -> impl Iterator<Item = Range<usize>> {
        self.cuts.windows(2).map(|pair| pair[0]..pair[1])
    }

    /// Each task's rows, with its part of `out`.
    pub fn split<O: Split>(&self, out: O) -> impl Iterator<Item = (Range<usize>, O)> {
        self.split_entries(out, |row| row)
    }

    /// As [`Self::split`], for an `out` with a part for each entry, given those `before` each row.
    pub fn split_entries<O: Split>(
        &self,
        mut out: O,
        before: impl Fn(usize) -> usize,
    ) -> impl Iterator<Item = (Range<usize>, O)> {
        self.tasks()
            .map(move |rows| (rows.clone(), out.take_rows(before(rows.end) - before(rows.start))))
    }

    /// Calls `job` on each tile, with its thread's scratch, its task's sum, its rows and its part
    /// of `out`, and checks for cancellation in between. Gives the sum of each task.
    #[track_caller]
    pub fn map<O: Split, S, R: Send>(
        &self,
        workers: &Workers,
        out: O,
        scratch: impl Fn() -> Result<S> + Sync,
        zero: impl Fn() -> Result<R> + Sync,
        job: impl Fn(&mut S, &mut R, Range<usize>, O) -> Result<()> + Sync,
    ) -> Result<Vec<R>> {
        workers.map_with(self.split(out), scratch, |scratch, task| {
            self.walk(workers, task, zero()?, |sum, rows, out| job(scratch, sum, rows, out))
        })
    }

    fn walk<O: Split, R>(
        &self,
        workers: &Workers,
        (task, mut out): (Range<usize>, O),
        mut sum: R,
        mut job: impl FnMut(&mut R, Range<usize>, O) -> Result<()>,
    ) -> Result<R> {
        for rows in steps(task, self.tile) {
            job(&mut sum, rows.clone(), out.take_rows(rows.len()))?;
            workers.check()?;
        }
        Ok(sum)
    }

    /// As [`Self::map`], and adds up the tasks' sums.
    #[track_caller]
    pub fn reduce<O: Split, S, R: Sums + Send>(
        &self,
        workers: &Workers,
        out: O,
        scratch: impl Fn() -> Result<S> + Sync,
        zero: impl Fn() -> Result<R> + Sync,
        job: impl Fn(&mut S, &mut R, Range<usize>, O) -> Result<()> + Sync,
    ) -> Result<R> {
        let pairs = Pairwise::new(self.count());
        let totals =
            workers.map_with(self.split(out).enumerate(), scratch, |scratch, (at, task)| {
                let job = |sum: &mut R, rows: Range<usize>, out: O| job(scratch, sum, rows, out);
                Ok(pairs.add(at, self.walk(workers, task, zero()?, job)?))
            })?;
        Ok(totals.into_iter().flatten().next().expect("the last task to end has the total"))
    }

    /// As [`Self::reduce`], with a task for each of these groups of rows in each of the `bands` of
    /// columns. Gives the sum of each band. No sum crosses a band, so bands may follow the threads.
    #[track_caller]
    pub fn reduce_bands<S, R: Sums + Send>(
        &self,
        bands: &Self,
        workers: &Workers,
        scratch: impl Fn() -> Result<S> + Sync,
        zero: impl Fn(&Range<usize>) -> Result<R> + Sync,
        job: impl Fn(&mut S, &mut R, Range<usize>, &Range<usize>) -> Result<()> + Sync,
    ) -> Result<Vec<R>> {
        let bands = Vec::from_iter(bands.tasks().map(|band| (band, Pairwise::new(self.count()))));
        let tasks = bands.iter().flat_map(|band| self.tasks().enumerate().zip(repeat(band)));
        let totals =
            workers.map_with(tasks, scratch, |scratch, ((at, group), (band, pairs))| {
                let job = |sum: &mut R, rows: Range<usize>, ()| job(scratch, sum, rows, band);
                Ok(pairs.add(at, self.walk(workers, (group, ()), zero(band)?, job)?))
            })?;
        Ok(totals.into_iter().flatten().collect())
    }

    /// [`Self::reduce`] for a job that only reads, and cannot fail.
    #[track_caller]
    pub fn sum<R: Sums + Send>(
        &self,
        workers: &Workers,
        zero: impl Fn() -> Result<R> + Sync,
        job: impl Fn(&mut R, Range<usize>) + Sync,
    ) -> Result<R> {
        self.reduce(workers, (), nothing, zero, |(), sum, rows, ()| {
            job(sum, rows);
            Ok(())
        })
    }

    /// [`Self::reduce`] for a job that only writes, and cannot fail.
    #[track_caller]
    pub fn for_each<O: Split>(
        &self,
        workers: &Workers,
        out: O,
        job: impl Fn(Range<usize>, O) + Sync,
    ) -> Result<()> {
        self.reduce(workers, out, nothing, nothing, |(), (), rows, out| {
            job(rows, out);
            Ok(())
        })
    }
}

/// The scratch or the sum of a job that has none.
pub fn nothing() -> Result<()> {
    Ok(())
}

/// How many tasks `work` is worth.
pub fn task_count(work: usize) -> usize {
    let count = work / TASK_WORK;
    power_of_two(count.min((count / LONGER).clamp(MANY_TASKS, MAX_TASKS)))
}

/// Rounds a number of tasks down, so that it divides evenly among the usual numbers of cores.
fn power_of_two(count: usize) -> usize {
    1 << count.max(1).ilog2()
}

/// `range` in consecutive pieces of at most `size`.
#[inline(always)]
pub fn steps(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let Range { mut start, end } = range;
    std::iter::from_fn(move || {
        let piece = start..end.min(start.saturating_add(size));
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}
