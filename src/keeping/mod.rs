//! A rerun destroys nothing: what the job's Python, `rm`, `mv` and `cp` changed is undone after each attempt.
//!
//! `src/python/cutriage_keep` moves each original into a *store* on its own file system, and writes a `journal` there.
//! `restore` undoes one store, and `attempt` sees to it that every store is undone, even after KILL.
//!
//! ```text
//! .cutriage-unfinished/ID             in the working folder, until all is back: the path of the folder below
//! SERIES/kept/attempts-1/             the attempt's list of its stores, and the store of this file system
//! /scratch/.cutriage-kept-ID/attempts-1/   the store of another file system
//! ```

mod attempt;
mod journal;
pub mod life;
mod marker;
mod reach;
mod restore;
mod stores;

pub use attempt::{GuardedAttempt, RerunObstacle, finish_earlier_attempts};
pub use reach::{stopped_change, why_unprotected, why_was_unprotected};
pub use stores::notes;
