//! Connects a run to the dashboards that its flags ask for. One that fails gets a message, and changes nothing else.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use analysis::Analysis;
use anyhow::{Context, anyhow};
use export::{LiveMetrics, MetricsServer, Mlflow};
use record::{Entry, RunInfo};
use report::RunView;
use runner::{Sink, Status};

use crate::flags::bench::OutputFlags;
use crate::output;

/// A wait that is shorter than this needs no explanation.
const NOTICEABLE_WAIT: Duration = Duration::from_secs(3);

pub struct Dashboards {
    page: Option<(LiveMetrics, MetricsServer)>,
    mlflow: Option<Mlflow>,
}

impl Dashboards {
    /// Fails for a port that is in use or a URL that is wrong, so that no load is sent in vain.
    pub fn open(flags: &OutputFlags) -> anyhow::Result<Self> {
        let mlflow = |url| Mlflow::new(url, flags.mlflow_experiment.clone(), |name| std::env::var(name).ok());
        let mlflow =
            flags.mlflow.as_deref().map(mlflow).transpose().map_err(|error| anyhow!("--mlflow: {error}"))?;
        let page = |address| {
            let metrics = LiveMetrics::new()?;
            let server =
                MetricsServer::start(address, &metrics).context(format!("--metrics-port {address}"))?;
            output::note(format_args!("Live metrics: http://{}/metrics", server.address));
            anyhow::Ok((metrics, server))
        };
        Ok(Self { page: flags.metrics_port.map(page).transpose()?, mlflow })
    }

    /// The sink that feeds the live page, if there is one.
    pub fn sink(&mut self) -> Option<&mut dyn Sink> {
        self.page.is_some().then_some(self)
    }

    /// Hands over the run's final results. `name` is that of its folder.
    pub fn close(mut self, name: &str, info: &RunInfo, analysis: &Analysis, interrupted: &AtomicBool) {
        self.page.iter_mut().for_each(|(metrics, _)| metrics.finish(info, &analysis.summary));
        let finished = Instant::now();
        if let Some(mlflow) = &self.mlflow {
            let report = report::html::render(&[RunView::new(name, analysis, info)]);
            let summary = format!("{:#}\n", serde_json::json!(analysis.summary));
            let files = vec![(store::REPORT, report), (store::SUMMARY, summary)];
            output::note(match mlflow.log(name, info, &analysis.summary, files) {
                Ok(page) => format!("MLflow: {page}"),
                Err(error) => {
                    format!("warning: logging to MLflow failed: {error}. The saved results are whole.")
                }
            });
        }
        let Some((_, server)) = &self.page else { return };
        let Some(patience) = server.patience() else {
            return output::note("warning: nothing scraped the live metrics. The saved results are whole.");
        };
        if patience > NOTICEABLE_WAIT {
            output::note(format_args!(
                "Waiting up to {} s for the last scrape of the live metrics.",
                patience.as_secs()
            ));
        }
        if !server.wait_for_scrape(finished, patience, || interrupted.load(Ordering::SeqCst)) {
            output::note(
                "warning: the final counts of the live metrics were not scraped. The saved results are whole.",
            );
        }
    }
}

impl Sink for Dashboards {
    fn entry(&mut self, entry: &Entry) {
        self.page.iter_mut().for_each(|(metrics, _)| metrics.push(entry));
    }

    fn status(&mut self, status: &Status) {
        if let (Some((metrics, _)), Status::ServerFound { info, .. }) = (&self.page, status) {
            metrics.describe(info);
        }
    }
}
