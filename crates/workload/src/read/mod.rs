//! Reads workload files.

use std::path::Path;

use crate::row::Row;
use crate::{Error, Spec};

pub type Format = &'static str;

pub struct Table {
    pub rows: Vec<Row>,
    pub format: Format,
    pub notices: Vec<String>,
}

pub fn file(path: &Path, _spec: &Spec) -> Result<Table, Error> {
    Err(Error::in_file(path, "workload files cannot be read yet"))
}
