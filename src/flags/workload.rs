//! The flags that describe a workload.
