//! Tests of server_metrics.
