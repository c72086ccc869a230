//! Results for other programs: a live Prometheus page, MLflow and JUnit. Nothing here can change a run's figures.

pub mod junit;
mod live_metrics;
mod metrics_server;
mod mlflow;

pub use live_metrics::LiveMetrics;
pub use metrics_server::MetricsServer;
pub use mlflow::Mlflow;
