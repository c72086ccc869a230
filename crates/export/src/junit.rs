//! Gates and comparisons as JUnit XML, which CI systems show as tests.

use std::io;

use analysis::compare::Change;
use analysis::summary::{Gate, SloVerdict};
use analysis::{Comparison, StageSummary, Summary, Warning};
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

struct Suite {
    name: String,
    cases: Vec<Case>,
}

struct Case {
    group: String,
    name: String,
    seconds: Option<f64>,
    verdict: Verdict,
    /// The figures behind it, a line each.
    output: Vec<String>,
}

enum Verdict {
    Passed,
    Failed(String),
    /// It could not be checked, and had to be.
    Error(String),
    Skipped(String),
}

/// A suite for each run, with a case for each stage, each of its targets, and each gate of the whole run.
pub fn of_runs<'a>(runs: impl IntoIterator<Item = (&'a str, &'a Summary)>) -> String {
    let suite = |(name, summary): (&str, &Summary)| {
        let of_stages = summary.stages.iter().flat_map(|stage| stage_cases(summary, stage));
        let of_run = summary.failures.iter().filter(|failure| failure.stage.is_none());
        let of_run = of_run.map(|it| Case::new(name, it.gate.as_str(), Verdict::Failed(it.message.clone())));
        Suite { name: name.to_owned(), cases: of_stages.chain(of_run).collect() }
    };
    document(&runs.into_iter().map(suite).collect::<Vec<_>>())
}

fn stage_cases(summary: &Summary, stage: &StageSummary) -> Vec<Case> {
    let group = format!("stage {}: {}", stage.index + 1, stage.name());
    let failures = || summary.failures.iter().filter(|failure| failure.stage == Some(stage.index));
    // A search or a sweep misses its targets on purpose, and only a miss that fails the run is a failure here.
    let misses_count = failures().any(|failure| failure.gate == Gate::Slo);
    let targets = || stage.slo.iter().flat_map(|slo| &slo.targets);
    let has_own_case = |gate| gate == Gate::Slo && targets().any(|target| !target.met);
    let reasons: Vec<_> =
        failures().filter(|it| !has_own_case(it.gate)).map(|it| it.message.as_str()).collect();
    let verdict = if reasons.is_empty() { Verdict::Passed } else { Verdict::Failed(reasons.join(" ")) };
    let mut output =
        vec![format!("{} requests succeeded, and {} failed.", stage.requests.ok, stage.requests.failed)];
    output.extend(summary.simulated.then(|| "These figures were not measured on real hardware.".into()));
    let warning = |warning: &Warning| format!("{} {}: {}", warning.level, warning.code, warning.message);
    output.extend(summary.warnings.iter().chain(&stage.warnings).map(warning));

    let target_case = |target: &SloVerdict| {
        let value = target
            .value
            .map_or("has no finite value".into(), |it| format!("is {}", amount(it, &target.unit)));
        let text = format!("{} {value}; the limit is {}.", target.figure, amount(target.limit, &target.unit));
        let verdict = match (target.met, misses_count) {
            (true, _) => Verdict::Passed,
            (false, true) => Verdict::Failed(text.clone()),
            (false, false) => Verdict::Skipped(format!("Missed, which does not fail this run. {text}")),
        };
        Case { output: vec![text], ..Case::new(&group, &target.target, verdict) }
    };
    let requests = Case { seconds: stage.duration_s, output, ..Case::new(&group, "requests", verdict) };
    [requests].into_iter().chain(targets().map(target_case)).collect()
}

/// One suite, with a case for each gated figure of each stage.
pub fn of_comparison(comparison: &Comparison, fail_inconclusive: bool) -> String {
    let case = |group: &str, change: &Change| {
        let text = change_in_words(change);
        let verdict = match (change.regression, change.inconclusive) {
            (true, _) => Verdict::Failed(format!("Regression: {text}")),
            (_, true) if fail_inconclusive => Verdict::Failed(format!("Inconclusive: {text}")),
            (_, true) => Verdict::Skipped(format!("Inconclusive: {text}")),
            _ => Verdict::Passed,
        };
        Case { output: vec![text], ..Case::new(group, &change.figure, verdict) }
    };
    let mut cases = Vec::new();
    for stage in &comparison.stages {
        cases.extend(
            stage.changes.iter().filter(|change| change.gated).map(|change| case(&stage.label, change)),
        );
    }
    let verdict = comparison.undecided.clone().map_or(Verdict::Passed, Verdict::Error);
    cases.push(Case {
        output: comparison.notes.clone(),
        ..Case::new("comparison", "can be checked", verdict)
    });
    let name = format!("{} against {}", comparison.new.join(", "), comparison.base.join(", "));
    document(&[Suite { name, cases }])
}

fn change_in_words(change: &Change) -> String {
    let [base, new] =
        [change.base, change.new].map(|it| it.map_or("nothing".into(), |it| amount(it, &change.unit)));
    let interval =
        change.interval.map(|it| format!(" ({:+.1}% to {:+.1}%)", it.low * 100.0, it.high * 100.0));
    let size = change.change.map(|size| format!(", {:+.1}%{}", size * 100.0, interval.unwrap_or_default()));
    format!("{} went from {base} to {new}{}.", change.label, size.unwrap_or_default())
}

fn amount(value: f64, unit: &str) -> String {
    if unit == "share" { format!("{:.2}%", value * 100.0) } else { format!("{value:.2} {unit}") }
}

impl Case {
    fn new(group: &str, name: &str, verdict: Verdict) -> Self {
        Self { group: group.into(), name: name.into(), seconds: None, verdict, output: Vec::new() }
    }

    /// The element that says why it did not pass, and its message.
    fn problem(&self) -> Option<(&'static str, &str)> {
        match &self.verdict {
            Verdict::Passed => None,
            Verdict::Failed(message) => Some(("failure", message)),
            Verdict::Error(message) => Some(("error", message)),
            Verdict::Skipped(message) => Some(("skipped", message)),
        }
    }

    fn write(&self, writer: &mut Writer<Vec<u8>>) -> io::Result<()> {
        let (group, name) = (legal(&self.group), legal(&self.name));
        let seconds = self.seconds.map(|seconds| format!("{seconds:.3}"));
        let element =
            writer.create_element("testcase").with_attributes([("classname", &*group), ("name", &*name)]);
        let element = element.with_attributes(seconds.as_deref().map(|seconds| ("time", seconds)));
        let output = self.output.iter().map(|line| legal(line)).collect::<Vec<_>>().join("\n");
        element.write_inner_content(|writer| {
            if let Some((kind, message)) = self.problem() {
                writer.create_element(kind).with_attribute(("message", &*legal(message))).write_empty()?;
            }
            writer.create_element("system-out").write_text_content(BytesText::new(&output)).map(drop)
        })?;
        Ok(())
    }
}

/// XML cannot hold control characters, or these two, even escaped.
fn legal(text: &str) -> String {
    record::printable(text).replace(['\u{FFFE}', '\u{FFFF}'], "\u{FFFD}")
}

fn document(suites: &[Suite]) -> String {
    let write_suite = |writer: &mut Writer<Vec<u8>>, suite: &Suite| {
        let count = |wanted| suite.cases.iter().filter_map(Case::problem).filter(|it| it.0 == wanted).count();
        let counts = [
            ("tests", suite.cases.len()),
            ("failures", count("failure")),
            ("errors", count("error")),
            ("skipped", count("skipped")),
        ];
        let (name, counts) = (legal(&suite.name), counts.map(|(key, count)| (key, count.to_string())));
        let element = writer.create_element("testsuite").with_attribute(("name", &*name));
        let element = element.with_attributes(counts.iter().map(|(key, count)| (*key, count.as_str())));
        element
            .write_inner_content(|writer| suite.cases.iter().try_for_each(|case| case.write(writer)))
            .map(drop)
    };
    let mut writer = Writer::new_with_indent(Vec::new(), b' ', 2);
    let written =
        writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None))).and_then(|()| {
            let root = writer.create_element("testsuites").with_attribute(("name", "tokometer"));
            root.write_inner_content(|writer| suites.iter().try_for_each(|suite| write_suite(writer, suite)))
                .map(drop)
        });
    written.expect("writing to memory cannot fail");
    String::from_utf8_lossy(&writer.into_inner()).into_owned() + "\n"
}
