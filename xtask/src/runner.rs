//! Runs steps and their cases on libtest-mimic, and prints one summary of them all.

use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Result, anyhow, ensure};
use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::skipped::skipped;
use crate::workspace::Workspace;

/// The error of a case that cannot run on this machine: what is missing, and how to get it.
#[derive(Debug)]
pub struct Skip(pub String);

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skip {}

/// One test. Its deadline is that of the commands that it runs through [`crate::process`].
pub struct Case {
    name: String,
    is_exclusive: bool,
    run: Box<dyn FnOnce() -> Result<()> + Send>,
}

impl Case {
    pub fn new(name: impl ToString, run: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        Self { name: name.to_string(), is_exclusive: false, run: Box::new(run) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Puts `prefix` before the name.
    pub fn prefixed(self, prefix: &str) -> Self {
        Self { name: format!("{prefix} {}", self.name), ..self }
    }

    /// Makes the case run alone, because it measures something or needs two cores.
    pub fn exclusive(self) -> Self {
        Self { is_exclusive: true, ..self }
    }
}

/// A named row of the summary.
pub enum Step {
    /// A single case.
    Check(&'static str, fn(&'static Workspace) -> Result<()>),
    /// A function that lists cases.
    Suite(&'static str, fn(&'static Workspace) -> Result<Vec<Case>>),
}

impl Step {
    pub fn name(&self) -> &'static str {
        let (Self::Check(name, _) | Self::Suite(name, _)) = self;
        name
    }

    pub fn cases(&self, workspace: &'static Workspace) -> Result<Vec<Case>> {
        match *self {
            Self::Check(name, check) => Ok(vec![Case::new(name, move || check(workspace))]),
            Self::Suite(_, list) => list(workspace),
        }
    }
}

struct Outcome {
    step: &'static str,
    case: String,
    time: Duration,
    result: Result<Completion, Failed>,
}

#[derive(Default)]
pub struct Runner(Vec<Outcome>);

impl Runner {
    /// Runs the cases that `arguments` select in parallel, and then the exclusive ones in turn.
    pub fn run(
        &mut self,
        steps: impl IntoIterator<Item = (&'static str, Result<Vec<Case>>)>,
        arguments: &Arguments,
    ) {
        let (sender, outcomes) = mpsc::channel();
        let (mut parallel, mut exclusive) = (Vec::new(), Vec::new());
        for (step, cases) in steps {
            match cases.and_then(|it| (!it.is_empty()).then_some(it).ok_or(anyhow!("no cases"))) {
                Ok(cases) => cases.into_iter().for_each(|case| {
                    let trials = if case.is_exclusive { &mut exclusive } else { &mut parallel };
                    trials.push(trial(step, case, sender.clone()));
                }),
                // The failure counts whatever the filter: the step may have had a matching case.
                Err(error) => {
                    let result = completion(&Err(error));
                    self.0.push(Outcome { step, case: step.into(), time: Duration::ZERO, result });
                }
            }
        }
        let in_turn = Arguments { test_threads: Some(1), ..arguments.clone() };
        for (arguments, trials) in [(arguments, parallel), (&in_turn, exclusive)] {
            if !trials.iter().all(|trial| arguments.is_filtered_out(trial)) {
                _ = libtest_mimic::run(arguments, trials);
            }
        }
        self.0.extend(outcomes.try_iter());
    }

    /// Prints the summary. Fails if a case failed, or if there was none.
    pub fn finish(self) -> Result<()> {
        ensure!(!self.0.is_empty(), "no case matches; `--list` names them");
        println!("==== summary");
        let mut steps = Vec::new();
        for Outcome { step, case, result, .. } in &self.0 {
            steps.extend((!steps.contains(step)).then_some(step));
            match result {
                Ok(Completion::Completed) => {}
                Ok(Completion::Ignored { reason }) => {
                    println!("skipped  {case}: {}", reason.as_deref().unwrap_or_default());
                }
                Err(failed) => {
                    let cause = failed.message().and_then(|text| text.lines().next());
                    println!("FAILED   {case}: {:.300}", cause.unwrap_or_default());
                }
            }
        }
        for step in steps {
            let outcomes = self.0.iter().filter(|outcome| outcome.step == step);
            let seconds: f64 = outcomes.clone().map(|outcome| outcome.time.as_secs_f64()).sum();
            println!("{seconds:7.1} s  {step:18} {}", totals(outcomes));
        }
        println!("\n{}", totals(self.0.iter()));
        ensure!(self.0.iter().all(|outcome| outcome.result.is_ok()), "a case failed");
        Ok(())
    }
}

/// The case gets a thread of its own, so that it can lower its priority and a panic is recorded.
fn trial(step: &'static str, Case { name, run, .. }: Case, outcomes: Sender<Outcome>) -> Trial {
    Trial::ignorable_test(name.clone(), move || {
        let start = Instant::now();
        let result = thread::spawn(run).join().unwrap_or_else(|_| Err(anyhow!("it panicked")));
        let outcome = |result| Outcome { step, case: name, time: start.elapsed(), result };
        outcomes.send(outcome(completion(&result)))?;
        completion(&result)
    })
}

fn completion(result: &Result<()>) -> Result<Completion, Failed> {
    match result {
        Ok(()) => Ok(Completion::Completed),
        Err(error) if error.is::<Skip>() => skipped(&format!("{error:#}")),
        Err(error) => Err(format!("{error:#}").into()),
    }
}

fn totals<'a>(outcomes: impl Iterator<Item = &'a Outcome>) -> String {
    let [mut passed, mut failed, mut skipped] = [0; 3];
    for outcome in outcomes {
        match outcome.result {
            Ok(Completion::Completed) => passed += 1,
            Ok(Completion::Ignored { .. }) => skipped += 1,
            Err(_) => failed += 1,
        }
    }
    format!("{passed} passed, {failed} failed, {skipped} skipped")
}

/// The items whose name contains one of `filters`, or all if there is none. Each must match.
/// Letter case and surrounding spaces do not matter.
pub fn select<T>(items: Vec<T>, filters: &[String], name: fn(&T) -> String) -> Result<Vec<T>> {
    let names = Vec::from_iter(items.iter().map(name));
    let has =
        |name: &str, filter: &str| name.to_lowercase().contains(&filter.trim().to_lowercase());
    for filter in filters {
        let matches = names.iter().any(|name| has(name, filter));
        ensure!(matches, "`{filter}` is in none of:\n  {}", names.join("\n  "));
    }
    let is_chosen = |item: &T| filters.iter().any(|filter| has(&name(item), filter));
    Ok(items.into_iter().filter(|item| filters.is_empty() || is_chosen(item)).collect())
}

#[test]
fn a_panic_and_a_step_without_cases_fail_and_a_filter_must_match() {
    let run = |filter: &str, cases: Vec<Case>| {
        let (mut runner, log) = (Runner::default(), tempfile::NamedTempFile::new().unwrap());
        let log = log.path().to_str().unwrap();
        runner.run([("step", Ok(cases))], &Arguments::from_iter(["", filter, "--logfile", log]));
        (totals(runner.0.iter()), runner.finish().is_ok())
    };
    let cases = || vec![Case::new("good", || Ok(())).exclusive(), Case::new("bad", || panic!())];
    assert_eq!(run("good", cases()), ("1 passed, 0 failed, 0 skipped".into(), true));
    assert_eq!(run("d", cases()), ("1 passed, 1 failed, 0 skipped".into(), false));
    assert!(!run("absent", cases()).1 && !run("good", vec![]).1);
}

#[test]
fn a_filter_ignores_letter_case_and_spaces() {
    let chosen = select(vec!["8 vs UCX", "8 vs shm"], &[" ucx ".into()], |name| name.to_string());
    assert_eq!(chosen.unwrap(), ["8 vs UCX"]);
}
