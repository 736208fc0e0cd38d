//! What tasks write, which is split among them, and what they answer, which is added up.

use super::lock;
use std::sync::Mutex;

/// Something to write to, with a part for each row.
pub trait Split: Send {
    /// Gives away the first `count` rows, and keeps the rest.
    fn take_rows(&mut self, count: usize) -> Self;
}

/// Rows of the given width, one after another.
pub struct Packed<'a, T>(pub &'a mut [T], pub usize);

impl<T: Send> Split for Packed<'_, T> {
    fn take_rows(&mut self, count: usize) -> Self {
        Self(self.0.take_rows(count * self.1), self.1)
    }
}

impl<T: Send> Split for &mut [T] {
    fn take_rows(&mut self, count: usize) -> Self {
        self.split_off_mut(..count).expect("an output has all the rows")
    }
}

impl Split for () {
    fn take_rows(&mut self, _: usize) {}
}

impl<S: Split> Split for Option<S> {
    fn take_rows(&mut self, count: usize) -> Self {
        self.as_mut().map(|out| out.take_rows(count))
    }
}

impl<A: Split, B: Split> Split for (A, B) {
    fn take_rows(&mut self, count: usize) -> Self {
        (self.0.take_rows(count), self.1.take_rows(count))
    }
}

/// What a task or a block answers. Answers are added in the order of their rows.
pub trait Sums: Sized {
    fn add(&mut self, later: Self);

    /// The sum of one part or more.
    fn total(parts: Vec<Self>) -> Self {
        let mut parts = parts.into_iter();
        let mut total = parts.next().expect("there is always a task");
        parts.for_each(|part| total.add(part));
        total
    }
}

/// Adds the sums of tasks as they come, in a binary tree that does not depend on when they do.
pub struct Pairwise<R> {
    /// At each boundary between tasks, the side that was ready first.
    waiting: Vec<Mutex<Option<R>>>,
}

impl<R: Sums> Pairwise<R> {
    pub fn new(tasks: usize) -> Self {
        Self { waiting: (1..tasks).map(|_| Mutex::new(None)).collect() }
    }

    /// Gives the total if this sum was the last to come.
    pub fn add(&self, task: usize, mut sum: R) -> Option<R> {
        let tasks = self.waiting.len() + 1;
        for span in (0..tasks.next_power_of_two().ilog2()).map(|level| 1 << level) {
            let boundary = (task | span) / span * span;
            let Some(slot) = self.waiting.get(boundary - 1) else { continue };
            let mut slot = lock(slot);
            let Some(mut other) = slot.take() else {
                *slot = Some(sum);
                return None;
            };
            if task >= boundary {
                std::mem::swap(&mut sum, &mut other);
            }
            sum.add(other);
        }
        Some(sum)
    }
}

/// [`Sums::add`] for a type whose fields are sums.
macro_rules! add_fields {
    ($($field:tt),*) => {
        fn add(&mut self, later: Self) {
            $($crate::runtime::Sums::add(&mut self.$field, later.$field);)*
        }
    };
}
pub(crate) use add_fields;

impl Sums for () {
    fn add(&mut self, (): Self) {}
}

impl Sums for f64 {
    fn add(&mut self, later: Self) {
        *self += later;
    }
}

impl<A: Sums, B: Sums> Sums for (A, B) {
    add_fields!(0, 1);
}

impl<S: Sums> Sums for Vec<S> {
    fn add(&mut self, later: Self) {
        self.iter_mut().zip(later).for_each(|(sum, term)| sum.add(term));
    }
}

impl<S: Sums, const N: usize> Sums for [S; N] {
    fn add(&mut self, later: Self) {
        self.iter_mut().zip(later).for_each(|(sum, term)| sum.add(term));
    }
}
