//! The verdict, from evidence on disk. No tool runs here: `scene` writes what the tools would have.

mod copies;
mod crashes;
mod excuses;
mod growth;
mod identity;
mod inputs;
mod lost_files;
mod merging;
mod nights;
mod properties;
mod rechecks;
mod rules;
mod scene;
