//! Statistics, warnings, comparisons and searches over records.
