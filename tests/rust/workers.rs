//! Order, threads, cancellation and the cutting of work.

use crate::support::{THREADS, seeded, workers};
use proptest::prelude::*;
use rankfold::runtime::{Error, Pairwise, Partition, Sums, Workers, nothing};
use std::collections::HashSet;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::Duration;

const MOMENT: Duration = Duration::from_millis(1);

#[test]
fn results_come_in_task_order() {
    for threads in THREADS {
        for count in [0, 1, 5, 100_u32] {
            let uneven = |task| {
                sleep(MOMENT * u32::from(task % 7 == 0));
                Ok(task * task)
            };
            let squares = workers(threads).map(0..count, uneven).unwrap();
            assert_eq!(squares, Vec::from_iter((0..count).map(|task| task * task)));
        }
    }
}

#[test]
fn other_threads_help_but_no_more_than_are_allowed() {
    for threads in [7, 2, 1] {
        let used = || {
            let scratches = AtomicUsize::new(0);
            let make_scratch = || Ok(scratches.fetch_add(1, Relaxed));
            let ids = workers(threads).map_with(0..30, make_scratch, |_, _| {
                sleep(MOMENT);
                Ok(thread::current().id())
            });
            let used = HashSet::<_>::from_iter(ids.unwrap()).len();
            assert!((used..=threads).contains(&scratches.into_inner()));
            used
        };
        // Other tests share the pool, and may keep it busy for a while.
        assert!((0..2000).any(|_| used() >= threads.min(2)));
    }
}

#[test]
fn the_tasks_of_a_task_stay_on_its_thread() {
    let visit = |_| {
        sleep(MOMENT);
        Ok(thread::current().id())
    };
    // Spare threads in the pool would take them up if they were offered.
    workers(7).map(0..7, visit).unwrap();
    let workers = workers(2);
    let visits = workers.map(0..8, |_| Ok((thread::current().id(), workers.map(0..8, visit)?)));
    for (outer, inner) in visits.unwrap() {
        assert_eq!(inner, [outer; 8]);
    }
}

#[test]
fn runs_divide_the_threads_and_the_last_gets_them_all() {
    let (all, begun) = (workers(6), AtomicUsize::new(0));
    let helped = |workers: Workers, run: usize| {
        let began_with = workers.threads();
        let is_last = begun.fetch_add(1, Relaxed) == 2;
        while is_last && workers.threads() < 6 {
            sleep(MOMENT);
        }
        let visit = |_| {
            sleep(MOMENT);
            Ok(thread::current().id())
        };
        let is_shared = |_| HashSet::<_>::from_iter(workers.map(0..8, visit).unwrap()).len() > 1;
        Ok((run, began_with, !is_last || (0..2000).any(is_shared)))
    };
    let runs = all.map_runs(3, helped).unwrap();
    assert!(runs.iter().map(|run| run.0).eq(0..3) && runs.iter().all(|run| run.2));
    assert_eq!(runs.iter().map(|run| run.1).min(), Some(2));
}

#[test]
fn sums_meet_in_one_tree_in_whatever_order_they_come() {
    struct Tree(String);
    impl Sums for Tree {
        fn add(&mut self, later: Self) {
            self.0 = format!("({} {})", self.0, later.0);
        }
    }
    let trees = [(1, "0"), (3, "((0 1) 2)"), (6, "(((0 1) (2 3)) (4 5))")];
    for ((count, expected), seed) in trees.into_iter().cycle().zip(0..60) {
        let (pairs, mut order) = (Pairwise::new(count), Vec::from_iter(0..count));
        fastrand::Rng::with_seed(seed).shuffle(&mut order);
        let mut totals =
            Vec::from_iter(order.iter().map(|&at| pairs.add(at, Tree(at.to_string()))));
        assert_eq!(totals.pop().unwrap().unwrap().0, expected);
        assert!(totals.iter().all(Option::is_none));
    }
}

#[test]
fn the_failure_of_any_task_is_the_result() {
    for threads in THREADS {
        for bad in [0, 17, 39] {
            let job = |task| if task == bad { Err(Error::NeedsMemory("This")) } else { Ok(()) };
            assert!(matches!(workers(threads).map(0..40, job), Err(Error::NeedsMemory("This"))));
        }
    }
}

#[test]
fn a_panic_reaches_the_caller_and_spares_the_pool() {
    for threads in THREADS {
        let job = |task: usize| Ok([0; 39][task]);
        assert!(std::panic::catch_unwind(|| workers(threads).map(0..40, job)).is_err());
        assert_eq!(workers(threads).map(0..39, job).unwrap().len(), 39);
    }
}

#[test]
fn a_poll_on_the_calling_thread_stops_every_thread_for_good() {
    const TASKS: usize = 20_000;
    for threads in THREADS {
        let (caller, done, polls) =
            (thread::current().id(), AtomicUsize::new(0), AtomicUsize::new(0));
        let poll = || {
            assert_eq!(thread::current().id(), caller);
            polls.fetch_add(1, Relaxed) == 1
        };
        let workers = Workers::new(threads, Some(&poll));
        let outcome = workers.map(0..TASKS, |_| {
            sleep(MOMENT);
            Ok(done.fetch_add(1, Relaxed))
        });
        assert!(matches!(outcome, Err(Error::Interrupted)));
        assert!(done.into_inner() < TASKS);
        assert!(matches!(workers.serial().check(), Err(Error::Interrupted)));
    }
}

#[test]
fn a_call_that_cannot_be_stopped_is_left_behind() {
    assert_eq!(workers(1).abandonable(|| 7).unwrap(), 7);
    let (_never_sends, receiver) = mpsc::channel::<()>();
    let outcome = Workers::new(1, Some(&|| true)).abandonable(move || receiver.recv());
    assert!(matches!(outcome, Err(Error::Interrupted)));
}

#[test]
fn tiles_get_their_own_rows_and_sums_are_added_in_order() {
    let partition = Partition::even(1000, 1 << 15).tiled(7);
    let term = |row: usize| 1.0 / (1.0 + row as f64);
    let mut sums = Vec::from_iter(partition.tasks().map(|rows| rows.map(term).sum::<f64>()));
    while sums.len() > 1 {
        sums = sums.chunks(2).map(|pair| pair.iter().sum()).collect();
    }
    assert_eq!(partition.count(), 16);
    for threads in THREADS {
        let (mut seen, workers, zero) = (vec![0; 1000], &workers(threads), || Ok(0.0));
        let total =
            partition.reduce(workers, &mut seen[..], nothing, zero, |(), sum, rows, seen| {
                assert!(rows.len() <= 7 && seen.len() == rows.len());
                for (row, seen) in rows.zip(seen) {
                    (*seen, *sum) = (*seen + row, *sum + term(row));
                }
                Ok(())
            });
        assert_eq!(total.unwrap().to_bits(), sums[0].to_bits());
        assert!(seen.into_iter().eq(0..1000));
    }
}

#[test]
fn a_task_stops_between_its_tiles() {
    let (tiles, workers) = (AtomicUsize::new(0), Workers::new(1, Some(&|| true)));
    let outcome = Partition::ending_at([20_000]).tiled(1).for_each(&workers, (), |_, ()| {
        sleep(MOMENT);
        tiles.fetch_add(1, Relaxed);
    });
    assert!(matches!(outcome, Err(Error::Interrupted)) && tiles.into_inner() < 20_000);
}

fn covers(partition: &Partition, rows: usize) -> bool {
    partition.tasks().flatten().eq(0..rows)
        && (rows == 0 || partition.tasks().all(|task| !task.is_empty()))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn even_cuts_cover_in_like_parts(rows in 0..5000_usize, work in 0..1_usize << 18, most in 0..40_usize) {
        let partition = Partition::even(rows, work).at_most(most);
        prop_assert!(covers(&partition, rows) && partition.count() <= most.max(1));
        let longest = rows / partition.count() + 32;
        prop_assert!(partition.tasks().all(|task| task.start % 16 == 0 && task.len() <= longest));
    }

    #[test]
    fn no_cut_costs_more_than_its_share_and_one_item(
        costs in prop::collection::vec(prop_oneof![0..3_usize, 0..1000_usize], 0..60),
        parts in 1..20_usize,
    ) {
        let cost = |range: Range<usize>| costs[range].iter().sum::<usize>();
        let partition = Partition::balanced(costs.len(), parts, |end| cost(0..end));
        prop_assert!(covers(&partition, costs.len()) && partition.count() <= parts);
        let most = cost(0..costs.len()).div_ceil(parts) + costs.iter().max().unwrap_or(&0);
        prop_assert!(partition.tasks().all(|range| cost(range) <= most));
    }
}
