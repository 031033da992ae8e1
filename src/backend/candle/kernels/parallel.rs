//! Loops over the cell's threads, on candle's spinning pool: decoding makes hundreds of small
//! products a token, and waking a sleeping thread for each would cost more than it gains.
//!
//! The pool is not re-entrant, so no task may start another loop.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use candle_core::utils::barrier_pool;

pub fn threads() -> usize {
    barrier_pool().n_workers() + 1
}

pub fn for_each(tasks: usize, work: impl Fn(usize) + Sync) {
    if tasks == 1 {
        return work(0);
    }
    let next = AtomicUsize::new(0);
    barrier_pool().execute(|_| {
        std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .take_while(|&task| task < tasks)
            .for_each(&work)
    });
}

/// Gives `work` each run of `size` items, and the index of its first.
pub fn chunks<T: Send>(items: &mut [T], size: usize, work: impl Fn(usize, &mut [T]) + Sync) {
    let tasks = items.len().div_ceil(size);
    let queue = Mutex::new(items.chunks_mut(size).enumerate());
    for_each(tasks, |_| {
        let taken = queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        taken.into_iter().for_each(|(index, chunk)| work(index * size, chunk));
    });
}

/// Gives `work` each row of `width` items, and its index.
pub fn rows<T: Send>(items: &mut [T], width: usize, work: impl Fn(usize, &mut [T]) + Sync) {
    chunks(items, 16 * width, |first, some| {
        some.chunks_mut(width).zip(first / width..).for_each(|(row, index)| work(index, row));
    });
}

pub fn map<T: Default + Send>(tasks: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let mut results: Vec<T> = std::iter::repeat_with(T::default).take(tasks).collect();
    chunks(&mut results, 1, |task, slot| slot[0] = work(task));
    results
}
