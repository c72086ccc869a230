//! Follows a running session, and releases each step once the steps that it waits for have succeeded.

use record::Nanos;

use crate::graph::{Graph, History, Step};

/// A step that waits for nothing but its due time.
#[derive(Debug)]
pub struct ReadyStep<Context> {
    pub index: usize,
    pub step: Step,
    /// For a step that waits for no other, this counts from the session's start.
    pub due: Nanos,
    /// What the step that it extends left behind.
    pub history: Option<Context>,
    /// A later step extends this one, so its prompt must be kept.
    pub has_continuation: bool,
    /// A later step also carries its reply.
    pub has_live_continuation: bool,
}

/// The state of one session. `Context` is whatever the caller keeps of a step's prompt and reply.
#[derive(Debug)]
pub struct Progress<Context> {
    nodes: Vec<Node<Context>>,
    /// The steps that have been released and have not ended.
    active: usize,
}

#[derive(Debug)]
struct Node<Context> {
    /// `None` once it has been released.
    step: Option<Step>,
    unmet_dependencies: usize,
    /// The latest end among the dependencies that have succeeded.
    dependencies_ended: Nanos,
    dependents: Vec<usize>,
    history: Option<Context>,
    has_continuation: bool,
    has_live_continuation: bool,
}

impl<Context: Clone> Progress<Context> {
    /// Also returns the steps that wait for no other.
    pub fn start(graph: Graph) -> (Self, Vec<ReadyStep<Context>>) {
        let mut nodes: Vec<Node<Context>> = Vec::with_capacity(graph.len());
        for (index, step) in graph.into_steps().into_iter().enumerate() {
            step.dependencies().for_each(|other| nodes[other].dependents.push(index));
            if let Some(other) = step.extends {
                nodes[other].has_continuation = true;
                nodes[other].has_live_continuation |= step.history == History::Live;
            }
            nodes.push(Node {
                unmet_dependencies: step.dependencies().count(),
                step: Some(step),
                dependencies_ended: Nanos::ZERO,
                dependents: Vec::new(),
                history: None,
                has_continuation: false,
                has_live_continuation: false,
            });
        }
        let mut progress = Self { nodes, active: 0 };
        let ready = (0..progress.nodes.len()).filter_map(|index| progress.release(index)).collect();
        (progress, ready)
    }

    /// Notes that step `index` succeeded at `ended`, and returns the steps that were waiting only for it.
    pub fn succeed(
        &mut self,
        index: usize,
        ended: Nanos,
        history: Option<Context>,
    ) -> Vec<ReadyStep<Context>> {
        self.active -= 1;
        let mut ready = Vec::new();
        for dependent in std::mem::take(&mut self.nodes[index].dependents) {
            let node = &mut self.nodes[dependent];
            node.unmet_dependencies -= 1;
            node.dependencies_ended = node.dependencies_ended.max(ended);
            if node.step.as_ref().is_some_and(|step| step.extends == Some(index)) {
                node.history.clone_from(&history);
            }
            ready.extend(self.release(dependent));
        }
        ready
    }

    /// Notes that a step failed or was cancelled. The steps that wait for it are never released.
    pub fn fail(&mut self) {
        self.active -= 1;
    }

    /// Whether every released step has ended, so that no more can be released.
    pub fn is_over(&self) -> bool {
        self.active == 0
    }

    fn release(&mut self, index: usize) -> Option<ReadyStep<Context>> {
        let node = &mut self.nodes[index];
        let step = node.step.take_if(|_| node.unmet_dependencies == 0)?;
        self.active += 1;
        let due = node.dependencies_ended + step.pause;
        Some(ReadyStep {
            index,
            step,
            due,
            history: node.history.take(),
            has_continuation: node.has_continuation,
            has_live_continuation: node.has_live_continuation,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Payload;

    fn step(extends: Option<usize>, after: &[usize], pause: i64) -> Step {
        Step { extends, after: after.into(), pause: Nanos(pause), ..Step::new(Payload::text("Hi"), None) }
    }

    /// The main agent starts two sub-agents, of which the first inherits its history, and then waits for both.
    fn agent() -> (Progress<&'static str>, Vec<ReadyStep<&'static str>>) {
        let steps =
            vec![step(None, &[], 0), step(Some(0), &[], 5), step(None, &[0], 0), step(Some(0), &[1, 2], 7)];
        Progress::start(Graph::new(steps).unwrap())
    }

    fn brief(ready: Vec<ReadyStep<&str>>) -> Vec<(usize, i64, Option<&str>)> {
        ready.into_iter().map(|ready| (ready.index, ready.due.0, ready.history)).collect()
    }

    #[test]
    fn a_join_is_due_one_pause_after_its_last_dependency_ends() {
        let (mut progress, first) = agent();
        assert!(first[0].has_continuation);
        assert_eq!(brief(first), [(0, 0, None)]);
        assert_eq!(
            brief(progress.succeed(0, Nanos(100), Some("main"))),
            [(1, 105, Some("main")), (2, 100, None)]
        );
        // Replies may be handled in another order than they ended.
        assert_eq!(brief(progress.succeed(2, Nanos(300), None)), []);
        assert_eq!(brief(progress.succeed(1, Nanos(290), None)), [(3, 307, Some("main"))]);
        assert!(!progress.is_over());
        progress.succeed(3, Nanos(400), None);
        assert!(progress.is_over());
    }

    #[test]
    fn a_failure_stops_only_the_steps_that_wait_for_it() {
        let (mut progress, _) = agent();
        progress.succeed(0, Nanos(100), Some("main"));
        progress.fail();
        assert!(!progress.is_over(), "the other sub-agent is still running");
        assert_eq!(brief(progress.succeed(2, Nanos(300), None)), []);
        assert!(progress.is_over());
    }

    #[test]
    fn naming_a_dependency_twice_changes_nothing() {
        let graph = Graph::new(vec![step(None, &[], 0), step(Some(0), &[0, 0], 1)]).unwrap();
        assert_eq!(brief(Progress::start(graph).0.succeed(0, Nanos(9), Some("a"))), [(1, 10, Some("a"))]);
    }
}
