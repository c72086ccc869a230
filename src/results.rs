//! Turning saved records into the summary and the report.
