//! The verdict, from evidence on disk. No tool runs here: `scene` writes what the tools would have.

mod excuses;
mod identity;
mod inputs;
mod merging;
mod properties;
mod rules;
mod scene;
